// The desktop window: the OpenGL context, the keyboard, and the replay's picture.
#pragma once

#include <string>

struct GLFWwindow;

class Window {
 public:
  Window(int width, int height, bool is_visible);
  ~Window();
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  // The keys that were pressed since the last call, in upper case. Closing the window gives Q.
  std::string keys();
  // Shows the bound framebuffer, which has this size.
  void mirror(int width, int height);

 private:
  GLFWwindow* window_;
  std::string keys_;
};
