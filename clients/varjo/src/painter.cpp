#include "painter.hpp"

#include <cstddef>
#include <glm/gtc/matrix_transform.hpp>
#include <utility>

namespace {

constexpr double kRadiansPerMaskPixel = 0.00056;
constexpr float kMargin = 8;
// Above the work, and at about its distance, so that the eyes need not converge anew.
const glm::dvec3 kPanelFromHead{0, 0.17, -0.5};
const glm::vec3 kWarning{1, 0.42f, 0.42f};

constexpr const char* kLineVertex = R"(
uniform mat4 eye_from_world, clip_from_eye;
layout(location = 0) in vec3 start;
layout(location = 1) in vec3 end;
layout(location = 2) in vec4 colour_and_width;
out vec3 colour;
out float across;
void main() {
  vec3 a = (eye_from_world * vec4(start, 1)).xyz, b = (eye_from_world * vec4(end, 1)).xyz;
  vec3 point = gl_VertexID < 2 ? a : b, aside = normalize(cross(b - a, point) + 1e-12);
  across = float(gl_VertexID % 2) * 2.0 - 1.0;
  colour = colour_and_width.rgb;
  gl_Position = clip_from_eye * vec4(point + across * aside * 0.7 * colour_and_width.a * length(point), 1);
})";
constexpr const char* kLineFragment = R"(
uniform vec4 tint;
in vec3 colour;
in float across;
out vec4 premultiplied;
void main() { premultiplied = vec4(colour, 1) * tint.a * (1.0 - smoothstep(0.45, 1.0, abs(across))); })";
constexpr const char* kLetterVertex = R"(
uniform mat4 clip_from_plate;
uniform vec4 corner_and_margin;
uniform sampler2D mask;
out vec2 place;
void main() {
  vec2 size = vec2(textureSize(mask, 0)), margin = corner_and_margin.zw;
  vec2 pixel = vec2(gl_VertexID % 2, gl_VertexID / 2) * (size + 2.0 * margin);
  place = (pixel - margin) / size;
  gl_Position = clip_from_plate * vec4((corner_and_margin.xy + pixel) * vec2(1, -1), 0, 1);
})";
constexpr const char* kLetterFragment = R"(
uniform vec4 tint;
uniform sampler2D mask;
in vec2 place;
out vec4 premultiplied;
void main() { premultiplied = tint.a * mix(vec4(0.06, 0.07, 0.09, 0.85), vec4(tint.rgb, 1), texture(mask, place).r); })";

// Its units are the mask's pixels, and it stands at `anchor` with the head's axes.
glm::dmat4 plate_at(const glm::dmat4& world_from_head, const glm::dvec3& anchor) {
  const double pixel = kRadiansPerMaskPixel * glm::distance(anchor, glm::dvec3(world_from_head[3]));
  glm::dmat4 world_from_plate = glm::scale(world_from_head, glm::dvec3(pixel));
  world_from_plate[3] = glm::dvec4(anchor, 1);
  return world_from_plate;
}

}  // namespace

Painter::Painter()
    : lines_(kLineVertex, kLineFragment), letters_(kLetterVertex, kLetterFragment), scene_(std::make_shared<Scene>()) {
  glGenVertexArrays(1, &layout_);
  glGenBuffers(1, &segments_);
  glBindVertexArray(layout_);
  glBindBuffer(GL_ARRAY_BUFFER, segments_);
  const Segment none{};
  glBufferData(GL_ARRAY_BUFFER, sizeof none, &none, GL_STREAM_DRAW);
  const std::size_t offsets[] = {offsetof(Segment, start), offsetof(Segment, end), offsetof(Segment, colour)};
  for (GLuint index : {0, 1, 2}) {
    const auto* offset = reinterpret_cast<const void*>(offsets[index]);
    glVertexAttribPointer(index, index == 2 ? 4 : 3, GL_FLOAT, GL_FALSE, sizeof(Segment), offset);
    glVertexAttribDivisor(index, 1);
    glEnableVertexAttribArray(index);
  }
  prepare(nullptr, "Starting");  // a driver compiles its mipmap shader on first use, which would cost a frame
}

void Painter::prepare(const std::shared_ptr<const Scene>& scene, const std::string& notice) {
  if (scene && scene != scene_) {
    scene_ = scene;
    glBindBuffer(GL_ARRAY_BUFFER, segments_);
    if (const auto bytes = static_cast<GLsizeiptr>(scene->segments.size() * sizeof(Segment))) {
      glBufferData(GL_ARRAY_BUFFER, bytes, scene->segments.data(), GL_STREAM_DRAW);
    }
  }
  if (notice != notice_) {
    notice_ = notice;
    notices_.assign(notice.empty() ? 0 : 1, Text{lettered(notice), kWarning, {}});
  }
  for (const auto* texts : {&scene_->labels, &scene_->panel, &std::as_const(notices_)}) {
    for (const Text& text : *texts) {
      if (GLuint& texture = textures_[text.mask]; !texture) {
        texture = new_texture(text.mask->width, text.mask->height, text.mask->ink.data());
        glGenerateMipmap(GL_TEXTURE_2D);
        glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_MIN_FILTER, GL_LINEAR_MIPMAP_LINEAR);
      }
    }
  }
  for (auto entry = textures_.begin(); entry != textures_.end();) {
    const bool is_unused = entry->first.use_count() == 1;
    if (is_unused) glDeleteTextures(1, &entry->second);
    entry = is_unused ? textures_.erase(entry) : std::next(entry);
  }
}

void Painter::draw(const Display& display) const {
  if (display.views.size() < 2) return;
  const float alpha = opacity(display.time - scene_->exposed);
  glm::dmat4 world_from_head = glm::inverse(display.views[0].eye_from_world);
  world_from_head[3] = (world_from_head[3] + glm::inverse(display.views[1].eye_from_world)[3]) / 2.0;
  const glm::dmat4 world_from_panel = plate_at(world_from_head, world_from_head * glm::dvec4(kPanelFromHead, 1));
  glEnable(GL_BLEND);
  glBlendFunc(GL_ONE, GL_ONE_MINUS_SRC_ALPHA);
  glBindVertexArray(layout_);
  for (const View& view : display.views) {
    const glm::dmat4 clip_from_world = view.clip_from_eye * view.eye_from_world;
    glViewport(view.viewport[0], view.viewport[1], view.viewport[2], view.viewport[3]);
    lines_.use();
    lines_.set("eye_from_world", view.eye_from_world);
    lines_.set("clip_from_eye", view.clip_from_eye);
    lines_.set("tint", glm::vec4(alpha));
    glDrawArraysInstanced(GL_TRIANGLE_STRIP, 0, 4, static_cast<GLsizei>(scene_->segments.size()));
    letters_.use();
    for (const Text& label : scene_->labels) {
      const glm::vec2 corner = -glm::vec2(label.mask->width / 2, label.mask->height) - kMargin * glm::vec2(1, 2);
      draw_text(label, clip_from_world * plate_at(world_from_head, label.position), corner, alpha);
    }
    float top = 0;
    for (const auto* lines : {&notices_, &scene_->panel}) {
      for (const Text& line : *lines) {
        const glm::vec2 corner(-static_cast<float>(line.mask->width) / 2 - kMargin, top);
        draw_text(line, clip_from_world * world_from_panel, corner, lines == &notices_ ? 1 : alpha);
        top += static_cast<float>(line.mask->height) + kMargin;
      }
    }
  }
}

void Painter::draw_text(const Text& text, const glm::dmat4& clip_from_plate, glm::vec2 corner, float alpha) const {
  letters_.set("clip_from_plate", clip_from_plate);
  letters_.set("corner_and_margin", glm::vec4(corner, kMargin, kMargin / 2));
  letters_.set("tint", glm::vec4(text.colour, alpha));
  glBindTexture(GL_TEXTURE_2D, textures_.at(text.mask));
  glDrawArrays(GL_TRIANGLE_STRIP, 0, 4);
}
