#include "window.hpp"

#include <epoxy/gl.h>

#include <GLFW/glfw3.h>

#include <stdexcept>
#include <utility>

Window::Window(int width, int height, bool is_visible) {
  glfwInit();
  glfwWindowHint(GLFW_CONTEXT_VERSION_MAJOR, 3);
  glfwWindowHint(GLFW_CONTEXT_VERSION_MINOR, 3);
  glfwWindowHint(GLFW_OPENGL_PROFILE, GLFW_OPENGL_CORE_PROFILE);
  glfwWindowHint(GLFW_VISIBLE, is_visible);
  window_ =
      glfwCreateWindow(width, height, "Jigless: Space confirms, B goes back, P pauses, Q quits", nullptr, nullptr);
  if (!window_) {
    glfwTerminate();
    throw std::runtime_error("no window with OpenGL 3.3 can be opened; without a screen, run this under xvfb-run");
  }
  glfwSetWindowAspectRatio(window_, width, height);
  glfwMakeContextCurrent(window_);
  glfwSwapInterval(0);  // the headset sets the pace
  glfwSetWindowUserPointer(window_, &keys_);
  glfwSetKeyCallback(window_, [](GLFWwindow* window, int key, int, int action, int) {
    if (action == GLFW_PRESS && (key == GLFW_KEY_ESCAPE || (key >= ' ' && key <= 'Z'))) {
      static_cast<std::string*>(glfwGetWindowUserPointer(window))->push_back(key > 'Z' ? 'Q' : static_cast<char>(key));
    }
  });
}

// GLFW itself is left to the end of the process: unloading the driver would make its caches look like leaks.
Window::~Window() { glfwDestroyWindow(window_); }

std::string Window::keys() {
  glfwPollEvents();
  return std::exchange(keys_, "") + (glfwWindowShouldClose(window_) ? "Q" : "");
}

void Window::mirror(int width, int height) {
  int own_width = 0, own_height = 0;
  glfwGetFramebufferSize(window_, &own_width, &own_height);
  glBindFramebuffer(GL_DRAW_FRAMEBUFFER, 0);
  glBlitFramebuffer(0, 0, width, height, 0, 0, own_width, own_height, GL_COLOR_BUFFER_BIT, GL_LINEAR);
  glfwSwapBuffers(window_);
}
