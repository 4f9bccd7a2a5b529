#include "lens.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <stdexcept>

Lens Lens::of(const Intrinsics& intrinsics, int width, int height) {
  const auto& d = intrinsics.coefficients;
  // Both focal lengths are shares of the width.
  Lens lens{intrinsics.focal[0] * width,
            intrinsics.focal[1] * width,
            intrinsics.principal[0] * width,
            intrinsics.principal[1] * height,
            0,
            0,
            {}};
  if (intrinsics.model == Intrinsics::kRational) {
    lens.distortion = {d[0], d[1], d[4], d[5], d[2], d[3], d[6], d[7]};
  } else if (intrinsics.model == Intrinsics::kOmnidirectional) {
    lens.distortion = {d[0], d[1], d[4], d[5]};
    lens.skew = d[2] * width;
    lens.xi = d[3];
  } else {
    throw std::runtime_error("the lens model " + std::to_string(intrinsics.model) + " is unknown");
  }
  return lens;
}

glm::dvec2 Lens::project(const glm::dvec3& point) const {
  const auto [k1, k2, p1, p2, k3, k4, k5, k6] = distortion;
  const double depth = point.z + xi * glm::length(point), x = point.x / depth, y = point.y / depth, r2 = x * x + y * y;
  const double gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)));
  const double across = gain * x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x);
  const double down = gain * y + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y;
  return {fx * across + skew * down + cx, fy * down + cy};
}

glm::dmat4 world_from_camera(const Exposure& exposure, int eye) {
  return exposure.world_from_head * glm::inverse(exposure.stream_from_head) * kFlip *
         glm::inverse(exposure.eyes[eye].camera_from_stream);
}

std::string describe(const Exposure& exposure, const std::vector<std::uint8_t>& left_nv12) {
  std::ostringstream text;
  const auto vector = [&text](const glm::dvec4& v) -> std::ostream& { return text << v.x << ' ' << v.y << ' ' << v.z; };
  text << std::fixed << std::setprecision(4) << "stream: NV12, " << exposure.width << 'x' << exposure.height
       << ", stride " << exposure.stride << ", exposed at " << exposure.time << " ns\n";
  std::size_t beyond = 0;
  for (int row = 0; row < exposure.height; ++row) {
    const auto start = left_nv12.begin() + static_cast<std::ptrdiff_t>(row) * exposure.stride;
    beyond += std::count_if(start, start + exposure.width, [](int luma) { return luma < 16 || luma > 235; });
  }
  text << "luma beyond 16 to 235: " << 100.0 * static_cast<double>(beyond) / exposure.width / exposure.height
       << "%  (about 0 with a lamp in view means --limited-range)\n";
  for (int eye : {0, 1}) {
    const Intrinsics& intrinsics = exposure.eyes[eye].intrinsics;
    const Lens lens = Lens::of(intrinsics, exposure.width, exposure.height);
    const glm::dmat4 head_from_camera = glm::inverse(exposure.world_from_head) * world_from_camera(exposure, eye);
    text << (eye ? "right" : "left")
         << " lens: " << (intrinsics.model == Intrinsics::kRational ? "rational" : "omnidir") << ", focal " << lens.fx
         << ' ' << lens.fy << ", centre " << lens.cx << ' ' << lens.cy << ", xi " << lens.xi << ", skew " << lens.skew
         << ", distortion";
    for (double coefficient : lens.distortion) text << ' ' << coefficient;
    text << "\n  from the head's centre: ";
    vector(head_from_camera[3]) << " m  (expect x near " << (eye ? "+" : "-")
                                << "0.03, and z below 0)\n  looks along: ";
    vector(head_from_camera[2]) << "  (expect about 0 0 -1)\n";
  }
  text << "head in the world: ";
  vector(exposure.world_from_head[3]) << " m  (y rises when you stand up)\n";
  return text.str();
}
