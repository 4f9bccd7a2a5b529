// Camera frames on their way from the callback to the threads that use them.
#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>

#include "headset.hpp"

struct CameraFrame {
  Exposure exposure;
  std::array<std::vector<std::uint8_t>, 2> nv12;
};
using SharedFrame = std::shared_ptr<const CameraFrame>;

// Recycles buffers, so that the camera's callback does not allocate. It outlives its frames.
class FramePool {
 public:
  // Fresh memory is slow to touch, so enough for the XR-4's stream is touched beforehand.
  FramePool() {
    const std::vector<std::uint8_t> picture(1152 * 832 * 3 / 2);
    while (spare_.size() < 5) spare_.push_back(std::make_unique<CameraFrame>(CameraFrame{{}, {picture, picture}}));
  }

  SharedFrame copy(const Exposure& exposure, const Pixels& pixels) {
    std::unique_ptr<CameraFrame> frame;
    if (const std::lock_guard lock(mutex_); !spare_.empty()) {
      frame = std::move(spare_.back());
      spare_.pop_back();
    }
    if (!frame) frame = std::make_unique<CameraFrame>();
    frame->exposure = exposure;
    for (int eye : {0, 1}) frame->nv12[eye].assign(pixels[eye], pixels[eye] + exposure.bytes());
    return {frame.release(), [this](CameraFrame* used) {
              const std::lock_guard lock(mutex_);
              spare_.emplace_back(used);
            }};
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<CameraFrame>> spare_;
};

// Holds the newest frame only.
class Mailbox {
 public:
  void put(SharedFrame frame) {
    const std::lock_guard lock(mutex_);
    frame_.swap(frame);
    changed_.notify_one();
  }

  // Null if none comes in time.
  SharedFrame take(std::chrono::milliseconds patience = std::chrono::milliseconds(100)) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience, [this] { return frame_ != nullptr; });
    return std::exchange(frame_, nullptr);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  SharedFrame frame_;
};
