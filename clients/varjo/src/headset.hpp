// All that the client needs of a headset. World and head axes are Varjo's: X right, Y up, -Z ahead.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <glm/glm.hpp>
#include <memory>
#include <string>
#include <vector>

using Nanoseconds = std::int64_t;

// As the SDK gives it: the principal point and the focal lengths are shares of the picture's size.
struct Intrinsics {
  enum Model { kOmnidirectional = 1, kRational = 2 };
  int model = kRational;
  std::array<double, 2> principal{}, focal{};
  std::array<double, 8> coefficients{};
};

struct Eye {
  Intrinsics intrinsics;
  glm::dmat4 camera_from_stream{1};  // in OpenCV's axes
};

// Everything about a pair of NV12 pictures but their pixels.
struct Exposure {
  Nanoseconds time = 0;
  int width = 0, height = 0, stride = 0;
  glm::dmat4 world_from_head{1}, stream_from_head{1};
  std::array<Eye, 2> eyes;  // left, right

  std::size_t bytes() const { return static_cast<std::size_t>(stride) * height * 3 / 2; }
};

using Pixels = std::array<const std::uint8_t*, 2>;
// Called on the camera's thread. The pixels last only for the call.
using FrameCallback = std::function<void(const Exposure&, const Pixels&)>;

struct View {
  glm::dmat4 eye_from_world, clip_from_eye;
  std::array<int, 4> viewport;
};

// One displayed frame. Its target is the bound framebuffer, which has been cleared.
struct Display {
  std::vector<View> views;  // the left and the right eye come first
  Nanoseconds time = 0;
  std::vector<bool> button;  // presses (true) and releases since the last frame
  std::string trouble;       // why the cameras or the head's pose cannot be used now
};

class Headset {
 public:
  virtual ~Headset() = default;
  // No callback runs after the headset is destroyed.
  virtual void start_cameras(FrameCallback callback) = 0;
  // Waits for the display. Returns false when there is nothing more to show.
  virtual bool begin_frame(Display& display) = 0;
  virtual void end_frame() = 0;
};

constexpr std::array<int, 2> kReplayEyeSize{800, 600};

struct ReplayOptions {
  std::filesystem::path recording, out;  // composited views are written to `out`, if it is given
  double speed = 1;
};

// Both need a current OpenGL context.
std::unique_ptr<Headset> open_varjo();
std::unique_ptr<Headset> open_replay(const ReplayOptions& options);
