// Draws a scene into each view, with premultiplied alpha. Lines and letters keep their size in the eye.
#pragma once

#include <map>

#include "scene.hpp"
#include "shader.hpp"

class Painter {
 public:
  Painter();
  // Uploads whatever is new. `notice` is the client's own line at the top of the panel.
  void prepare(const std::shared_ptr<const Scene>& scene, const std::string& notice);
  void draw(const Display& display) const;

 private:
  // `corner` is from the anchor to the plate's top left, in the mask's pixels.
  void draw_text(const Text& text, const glm::dmat4& clip_from_plate, glm::vec2 corner, float alpha) const;

  Shader lines_, letters_;
  GLuint segments_ = 0, layout_ = 0;
  std::shared_ptr<const Scene> scene_;
  std::string notice_;
  std::vector<Text> notices_;
  std::map<std::shared_ptr<const Mask>, GLuint> textures_;
};
