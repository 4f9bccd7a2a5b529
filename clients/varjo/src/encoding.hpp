// Camera frames as the gateway takes them.
#pragma once

#include "frames.hpp"
#include "jigless/v1/types.pb.h"

// For one thread.
class Encoder {
 public:
  Encoder(bool is_limited_range, bool is_stereo);
  void encode(const CameraFrame& frame, jigless::v1::Frame& message);

 private:
  void compress(const Exposure& exposure, const std::uint8_t* nv12, jigless::v1::Image& image);

  bool is_limited_range_, is_stereo_;
  std::unique_ptr<void, int (*)(void*)> compressor_;
  std::vector<std::uint8_t> planes_, jpeg_;
};

// The protocol's transforms are row by row.
glm::dmat4 read_transform(const google::protobuf::RepeatedField<double>& numbers);
