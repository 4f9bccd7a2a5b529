// What to draw, in the world. It is made on the network's thread, so that the render thread only uploads it.
#pragma once

#include <unordered_map>

#include "headset.hpp"

namespace jigless::v1 {
class Label;
class StreamResponse;
}  // namespace jigless::v1

struct Mask {
  int width, height;
  std::vector<std::uint8_t> ink;  // rows from the top; 32 pixels to the em
};

struct Text {
  std::shared_ptr<const Mask> mask;
  glm::vec3 colour, position;
};

struct Segment {
  glm::vec3 start, end, colour;
  float width;  // radians
};

struct Scene {
  Nanoseconds exposed = 0;
  std::vector<Segment> segments;
  std::vector<Text> labels, panel;
};

class SceneMaker {
 public:
  // Anchored with the pose of the camera at the exposure that it was measured in, so delay cannot make it swim.
  std::shared_ptr<const Scene> make(const jigless::v1::StreamResponse& response);

 private:
  std::shared_ptr<const Mask> mask_of(const jigless::v1::Label& label);

  std::unordered_map<std::string, std::shared_ptr<const Mask>> masks_;
};

// For the client's own words, which are needed when the services are out of reach. ASCII only.
std::shared_ptr<const Mask> lettered(const std::string& text);

// From 1 for guidance that is fresh, to 0 for what must no longer be believed.
float opacity(Nanoseconds age);
