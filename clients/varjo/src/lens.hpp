// From the SDK's conventions to the services'. Frames are sent as they are, and the services honour the lens.
#pragma once

#include "headset.hpp"

// In pixels and in OpenCV's order.
struct Lens {
  double fx, fy, cx, cy, xi, skew;
  std::array<double, 8> distortion;  // k1 k2 p1 p2 k3 k4 k5 k6

  static Lens of(const Intrinsics& intrinsics, int width, int height);
  glm::dvec2 project(const glm::dvec3& point) const;
};

// Between Varjo's axes and OpenCV's, either way.
inline const glm::dmat4 kFlip{1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1};

// The camera has OpenCV's axes.
glm::dmat4 world_from_camera(const Exposure& exposure, int eye);

// What `--check` prints, with the value to expect beside each.
std::string describe(const Exposure& exposure, const std::vector<std::uint8_t>& left_nv12);
