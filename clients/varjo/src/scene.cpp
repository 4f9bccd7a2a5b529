#include "scene.hpp"

#include <stb_easy_font.h>
#include <stb_image.h>

#include <algorithm>

#include "encoding.hpp"
#include "jigless/v1/gateway.pb.h"

namespace pb = jigless::v1;

namespace {

constexpr double kFreshSeconds = 0.5, kGoneSeconds = 1.2;
constexpr std::size_t kMostMasks = 512, kLongestText = 90;

glm::vec3 colour_of(std::uint32_t rgb) { return glm::vec3(rgb >> 16 & 255, rgb >> 8 & 255, rgb & 255) / 255.f; }

float width_of(pb::LineKind kind) {
  return kind == pb::LINE_KIND_OUTLINE ? 0.0016f : kind == pb::LINE_KIND_ARROW ? 0.005f : 0.003f;
}

}  // namespace

std::shared_ptr<const Scene> SceneMaker::make(const pb::StreamResponse& response) {
  auto scene = std::make_shared<Scene>();
  const glm::dmat4 world_from_camera = read_transform(response.world_from_camera());
  const auto placed = [&](const float* p) { return glm::vec3(world_from_camera * glm::dvec4(p[0], p[1], p[2], 1)); };
  scene->exposed = response.capture_time_ns();
  for (int kind = pb::LineKind_MIN; kind <= pb::LineKind_MAX; ++kind) {  // later kinds are drawn over earlier ones
    for (const pb::Lines& lines : response.primitives().lines()) {
      for (int at = 0; lines.kind() == kind && at + 6 <= lines.segments_size(); at += 6) {
        const float* ends = lines.segments().data() + at;
        scene->segments.push_back({placed(ends), placed(ends + 3), colour_of(lines.colour()), width_of(lines.kind())});
      }
    }
  }
  for (const pb::Label& label : response.primitives().labels()) {
    if (const auto mask = mask_of(label); mask && label.position_size() == 3) {
      scene->labels.push_back({mask, colour_of(label.colour()), placed(label.position().data())});
    }
  }
  for (const pb::Label& line : response.primitives().panel()) {
    if (const auto mask = mask_of(line)) scene->panel.push_back({mask, colour_of(line.colour()), {}});
  }
  return scene;
}

std::shared_ptr<const Mask> SceneMaker::mask_of(const pb::Label& label) {
  if (masks_.size() > kMostMasks) masks_.clear();
  const std::string& png = label.mask();
  const auto [known, is_new] = masks_.try_emplace(png);
  int width = 0, height = 0;
  if (auto* ink = is_new ? stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(png.data()),
                                                 static_cast<int>(png.size()), &width, &height, nullptr, 1)
                         : nullptr) {
    known->second = std::make_shared<Mask>(Mask{width, height, {ink, ink + width * height}});
    stbi_image_free(ink);
  }
  return known->second;
}

std::shared_ptr<const Mask> lettered(const std::string& text) {
  struct Corner {
    float x, y, z;
    unsigned char colour[4];
  };
  constexpr int kZoom = 3, kTop = 2;
  std::string line = text.substr(0, kLongestText);
  std::replace_if(
      line.begin(), line.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  std::vector<Corner> corners(128 * line.size() + 4);
  const int quads = stb_easy_font_print(0, kTop, line.data(), nullptr, corners.data(),
                                        static_cast<int>(corners.size() * sizeof(Corner)));
  Mask mask{kZoom * (stb_easy_font_width(line.data()) + 2), kZoom * (stb_easy_font_height(line.data()) + kTop), {}};
  mask.ink.resize(static_cast<std::size_t>(mask.width) * mask.height);
  for (int quad = 0; quad < quads; ++quad) {
    const Corner &first = corners[4 * quad], &last = corners[4 * quad + 2];
    for (int y = kZoom * static_cast<int>(first.y); y < std::min(kZoom * static_cast<int>(last.y), mask.height); ++y) {
      for (int x = kZoom * static_cast<int>(first.x); x < std::min(kZoom * static_cast<int>(last.x), mask.width); ++x) {
        mask.ink[y * mask.width + x] = 255;
      }
    }
  }
  return std::make_shared<Mask>(std::move(mask));
}

float opacity(Nanoseconds age) {
  return static_cast<float>(std::clamp((kGoneSeconds - 1e-9 * age) / (kGoneSeconds - kFreshSeconds), 0.0, 1.0));
}
