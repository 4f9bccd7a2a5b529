// The few OpenGL objects that the client needs. They are freed with the context.
#pragma once

#include <epoxy/gl.h>

#include <glm/glm.hpp>

class Shader {
 public:
  Shader(const char* vertex, const char* fragment);
  void use() const { glUseProgram(program_); }
  void set(const char* name, const glm::dmat4& value) const;
  void set(const char* name, const glm::vec4& value) const;

 private:
  GLuint program_;
};

// Bound, with one byte a texel unless `format` says more.
GLuint new_texture(int width, int height, const void* pixels, GLenum format = GL_RED);
