#include "recording.hpp"

#include <algorithm>
#include <glm/gtc/type_ptr.hpp>
#include <nlohmann/json.hpp>

#include "lens.hpp"

using nlohmann::json;

// Column by column, as the SDK has them.
template <>
struct nlohmann::adl_serializer<glm::dmat4> {
  static void to_json(json& out, const glm::dmat4& matrix) {
    out = std::vector<double>(glm::value_ptr(matrix), glm::value_ptr(matrix) + 16);
  }
  static void from_json(const json& in, glm::dmat4& matrix) {
    matrix = glm::make_mat4(in.get<std::array<double, 16>>().data());
  }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Intrinsics, model, principal, focal, coefficients)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Eye, intrinsics, camera_from_stream)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Exposure, time, width, height, stride, world_from_head, stream_from_head, eyes)

namespace {

constexpr const char* kIndex = "exposures.jsonl";
constexpr int kVersion = 1, kLongestSide = 8192;
constexpr Nanoseconds kLongestPause = 3'600'000'000'000;

Exposure read_exposure(const json& line, const Exposure* previous) {
  if (line.at("version") != kVersion) throw std::runtime_error("it is from another version of Jigless");
  const Exposure exposure = line;
  const int width = exposure.width, height = exposure.height, stride = exposure.stride;
  if (std::min(width, height) < 2 || stride < width || std::max(stride, height) > kLongestSide ||
      (width | height | stride) & 1) {
    throw std::runtime_error("its width, height and stride are not those of an NV12 picture");
  }
  if (exposure.time < 0 ||
      (previous && (exposure.time < previous->time || exposure.time - previous->time > kLongestPause))) {
    throw std::runtime_error("its time does not follow the last one's");
  }
  for (const Eye& eye : exposure.eyes) Lens::of(eye.intrinsics, width, height);
  return exposure;
}

}  // namespace

std::string numbered(std::size_t number, const char* suffix) {
  const std::string digits = std::to_string(number);
  return std::string(6 - std::min<std::size_t>(digits.size(), 6), '0') + digits + suffix;
}

Recording::Recording(const std::filesystem::path& folder) : folder_(folder) {
  std::ifstream index(folder / kIndex);
  // A last line without its end is where the recorder was killed.
  for (std::string line; std::getline(index, line) && !index.eof();) {
    try {
      exposures.push_back(read_exposure(json::parse(line), exposures.empty() ? nullptr : &exposures.back()));
    } catch (const std::exception& error) {
      const std::string place = (folder / kIndex).u8string() + ", line " + std::to_string(exposures.size() + 1);
      throw std::runtime_error(place + ": " + error.what());
    }
  }
  if (exposures.empty()) throw std::runtime_error(folder.u8string() + ": is not a recording, or holds no frames");
}

CameraFrame Recording::frame(std::size_t number) const {
  CameraFrame frame{exposures.at(number), {}};
  const auto path = folder_ / numbered(number, ".nv12");
  std::ifstream file(path, std::ios::binary);
  for (auto& picture : frame.nv12) {
    picture.resize(frame.exposure.bytes());
    file.read(reinterpret_cast<char*>(picture.data()), static_cast<std::streamsize>(picture.size()));
  }
  if (!file) throw std::runtime_error(path.u8string() + ": is missing or cut short");
  return frame;
}

Recorder::Recorder(const std::filesystem::path& folder) : folder_(folder) {
  if (std::filesystem::create_directories(folder)) {
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
  } else if (!std::filesystem::is_empty(folder)) {
    throw std::runtime_error(folder.u8string() + " already exists, and is left as it is");
  }
  index_.open(folder / kIndex, std::ios::binary);
  writer_ = std::thread([this] {
    for (std::size_t number = 0; !has_failed_;) {
      const bool is_last_look = is_stopping_;
      if (const SharedFrame frame = frames_.take()) write(*frame, number++);
      if (is_last_look) return;
    }
  });
}

Recorder::~Recorder() {
  is_stopping_ = true;
  writer_.join();
}

void Recorder::write(const CameraFrame& frame, std::size_t number) {
  std::ofstream file(folder_ / numbered(number, ".nv12"), std::ios::binary);
  for (const auto& picture : frame.nv12) {
    file.write(reinterpret_cast<const char*>(picture.data()), static_cast<std::streamsize>(picture.size()));
  }
  json line = frame.exposure;
  line["version"] = kVersion;
  has_failed_ = !file.flush() || !(index_ << line.dump() << std::endl);
}
