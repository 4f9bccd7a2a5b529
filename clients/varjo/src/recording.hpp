// A recording is a folder: `exposures.jsonl` has a line per frame, and NNNNNN.nv12 holds its left and right picture.
#pragma once

#include <atomic>
#include <fstream>
#include <thread>

#include "frames.hpp"

class Recording {
 public:
  explicit Recording(const std::filesystem::path& folder);
  CameraFrame frame(std::size_t number) const;

  std::vector<Exposure> exposures;

 private:
  std::filesystem::path folder_;
};

// Writes on a thread of its own, and skips the frames that the disk has no time for.
class Recorder {
 public:
  explicit Recorder(const std::filesystem::path& folder);
  ~Recorder();
  void add(SharedFrame frame) { frames_.put(std::move(frame)); }
  bool has_failed() const { return has_failed_; }

 private:
  void write(const CameraFrame& frame, std::size_t number);

  std::filesystem::path folder_;
  std::ofstream index_;
  Mailbox frames_;
  std::atomic<bool> is_stopping_ = false, has_failed_ = false;
  std::thread writer_;
};

// Such as 000012.nv12.
std::string numbered(std::size_t number, const char* suffix);
