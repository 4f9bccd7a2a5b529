cmake_minimum_required(VERSION 3.21)
project(jigless_varjo CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

set(VARJO_SDK "" CACHE PATH "The Varjo Native SDK, 4.6 or later. Without it, only replay is built.")
option(JIGLESS_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(JIGLESS_TESTS "Build the unit tests" OFF)

find_package(Threads REQUIRED)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND) # Debian ships no config file for it
  find_package(Protobuf REQUIRED)
endif()
foreach(package gRPC glfw3 glm nlohmann_json CLI11)
  find_package(${package} CONFIG REQUIRED)
endforeach()
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET libturbojpeg epoxy)
find_path(STB_INCLUDE stb_easy_font.h PATH_SUFFIXES stb REQUIRED)

if(JIGLESS_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

set(PROTO_ROOT ${PROJECT_SOURCE_DIR}/../../protos)
cmake_path(NORMAL_PATH PROTO_ROOT)
set(GENERATED ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})
foreach(name types procedure gateway)
  list(APPEND PROTOS ${PROTO_ROOT}/jigless/v1/${name}.proto)
  list(APPEND STUBS ${GENERATED}/jigless/v1/${name}.pb.cc)
endforeach()
list(APPEND STUBS ${GENERATED}/jigless/v1/gateway.grpc.pb.cc)
add_custom_command(
  OUTPUT ${STUBS} DEPENDS ${PROTOS}
  COMMAND protobuf::protoc -I ${PROTO_ROOT} --cpp_out=${GENERATED} --grpc_out=${GENERATED}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${PROTOS})
# Others' code, which our warnings do not apply to.
add_library(foreign STATIC ${STUBS} src/stb.cpp)
target_include_directories(foreign SYSTEM PUBLIC ${GENERATED} ${STB_INCLUDE})
target_link_libraries(foreign PUBLIC gRPC::grpc++ protobuf::libprotobuf)

if(MSVC)
  add_compile_options(/W4 /WX /utf-8)
  add_compile_definitions(NOMINMAX _CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options(-Wall -Wextra -Wshadow -Werror)
endif()

add_library(
  client STATIC
  src/controls.cpp src/encoding.cpp src/lens.cpp src/link.cpp src/painter.cpp src/pairing.cpp src/recording.cpp
  src/replay_headset.cpp src/scene.cpp src/shader.cpp src/window.cpp)
target_include_directories(client PUBLIC src)
target_link_libraries(client PUBLIC foreign glfw glm::glm nlohmann_json::nlohmann_json PkgConfig::LIBRARIES Threads::Threads)

if(VARJO_SDK)
  find_library(VARJO_LIBRARY VarjoLib PATHS ${VARJO_SDK}/lib NO_DEFAULT_PATH REQUIRED)
  target_sources(client PRIVATE src/varjo_headset.cpp)
  target_include_directories(client SYSTEM PRIVATE ${VARJO_SDK}/include)
  target_link_libraries(client PUBLIC ${VARJO_LIBRARY})
  target_compile_definitions(client PUBLIC JIGLESS_WITH_VARJO)
endif()

add_executable(jigless-varjo src/main.cpp src/application.cpp)
target_link_libraries(jigless-varjo PRIVATE client CLI11::CLI11)

if(JIGLESS_TESTS)
  find_package(GTest CONFIG REQUIRED)
  add_executable(unit-tests tests/unit_tests.cpp)
  target_link_libraries(unit-tests PRIVATE client GTest::gtest_main)
endif()
