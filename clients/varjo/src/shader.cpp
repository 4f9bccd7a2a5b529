#include "shader.hpp"

#include <glm/gtc/type_ptr.hpp>
#include <stdexcept>
#include <string>

Shader::Shader(const char* vertex, const char* fragment) : program_(glCreateProgram()) {
  for (const auto& [kind, body] :
       {std::pair<GLenum, const char*>{GL_VERTEX_SHADER, vertex}, {GL_FRAGMENT_SHADER, fragment}}) {
    const char* sources[] = {"#version 330 core\n", body};
    const GLuint shader = glCreateShader(kind);
    glShaderSource(shader, 2, sources, nullptr);
    glCompileShader(shader);
    glAttachShader(program_, shader);
    glDeleteShader(shader);
  }
  glLinkProgram(program_);
  GLint is_linked = 0;
  glGetProgramiv(program_, GL_LINK_STATUS, &is_linked);
  if (!is_linked) {
    char log[1024] = "";
    glGetProgramInfoLog(program_, sizeof log, nullptr, log);
    throw std::runtime_error(std::string("OpenGL refuses a shader: ") + log);
  }
}

void Shader::set(const char* name, const glm::dmat4& value) const {
  const glm::mat4 single(value);
  glUniformMatrix4fv(glGetUniformLocation(program_, name), 1, GL_FALSE, glm::value_ptr(single));
}

void Shader::set(const char* name, const glm::vec4& value) const {
  glUniform4fv(glGetUniformLocation(program_, name), 1, glm::value_ptr(value));
}

GLuint new_texture(int width, int height, const void* pixels, GLenum format) {
  GLuint texture = 0;
  glGenTextures(1, &texture);
  glBindTexture(GL_TEXTURE_2D, texture);
  glPixelStorei(GL_UNPACK_ALIGNMENT, 1);
  glTexImage2D(GL_TEXTURE_2D, 0, static_cast<GLint>(format), width, height, 0, format, GL_UNSIGNED_BYTE, pixels);
  glTexParameteri(GL_TEXTURE_2D, GL_TEXTURE_MIN_FILTER, GL_LINEAR);
  for (GLenum axis : {GL_TEXTURE_WRAP_S, GL_TEXTURE_WRAP_T}) glTexParameteri(GL_TEXTURE_2D, axis, GL_CLAMP_TO_BORDER);
  return texture;
}
