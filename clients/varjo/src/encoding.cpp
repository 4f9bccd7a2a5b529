#include "encoding.hpp"

#include <turbojpeg.h>

#include <algorithm>
#include <stdexcept>

#include "lens.hpp"

namespace pb = jigless::v1;

namespace {

constexpr int kQuality = 90;
constexpr double kHarmlessSkewPixels = 1.0;

void write_transform(const glm::dmat4& transform, google::protobuf::RepeatedField<double>& numbers) {
  numbers.Clear();
  for (int index = 0; index < 16; ++index) numbers.Add(transform[index % 4][index / 4]);
}

// Returns whether the message holds the whole lens: it has no skew.
bool write_camera(const Exposure& exposure, int eye, pb::Camera& camera) {
  const Lens lens = Lens::of(exposure.eyes[eye].intrinsics, exposure.width, exposure.height);
  camera.set_width(exposure.width);
  camera.set_height(exposure.height);
  camera.set_fx(lens.fx);
  camera.set_fy(lens.fy);
  camera.set_cx(lens.cx);
  camera.set_cy(lens.cy);
  camera.set_xi(lens.xi);
  camera.mutable_distortion()->Assign(lens.distortion.begin(), lens.distortion.end());
  return std::abs(lens.skew) < kHarmlessSkewPixels;
}

void widen(std::uint8_t* begin, std::uint8_t* end, int fixed, int target, int span) {
  std::transform(begin, end, begin, [=](int value) {
    return static_cast<std::uint8_t>(std::clamp(target + (value - fixed) * 255 / span, 0, 255));
  });
}

}  // namespace

glm::dmat4 read_transform(const google::protobuf::RepeatedField<double>& numbers) {
  glm::dmat4 transform(1);
  for (int index = 0; index < std::min(numbers.size(), 16); ++index) transform[index % 4][index / 4] = numbers[index];
  return transform;
}

Encoder::Encoder(bool is_limited_range, bool is_stereo)
    : is_limited_range_(is_limited_range), is_stereo_(is_stereo), compressor_(tjInitCompress(), tjDestroy) {}

void Encoder::encode(const CameraFrame& frame, pb::Frame& message) {
  const Exposure& exposure = frame.exposure;
  const glm::dmat4 world_from_left = world_from_camera(exposure, 0);
  bool is_exact = write_camera(exposure, 0, *message.mutable_camera());
  message.set_capture_time_ns(exposure.time);
  write_transform(world_from_left, *message.mutable_world_from_camera());
  compress(exposure, frame.nv12[0].data(), *message.mutable_image());
  if (is_stereo_) {
    pb::Partner& partner = *message.mutable_partner();
    is_exact &= write_camera(exposure, 1, *partner.mutable_camera());
    write_transform(glm::inverse(world_from_camera(exposure, 1)) * world_from_left,
                    *partner.mutable_partner_from_camera());
    compress(exposure, frame.nv12[1].data(), *partner.mutable_image());
  }
  message.set_lens_is_guessed(!is_exact);
}

void Encoder::compress(const Exposure& exposure, const std::uint8_t* nv12, pb::Image& image) {
  const std::size_t width = exposure.width, height = exposure.height, stride = exposure.stride, area = width * height;
  planes_.resize(area * 3 / 2);
  std::uint8_t *luma = planes_.data(), *blue = luma + area, *red = blue + area / 4;
  for (std::size_t row = 0; row < height; ++row) std::copy_n(nv12 + row * stride, width, luma + row * width);
  for (std::size_t row = 0, out = 0; row < height / 2; ++row) {
    const std::uint8_t* pairs = nv12 + (height + row) * stride;
    for (std::size_t column = 0; column < width; column += 2, ++out) {
      blue[out] = pairs[column];
      red[out] = pairs[column + 1];
    }
  }
  if (is_limited_range_) {
    widen(luma, blue, 16, 0, 219);
    widen(blue, blue + area / 2, 128, 128, 224);
  }
  jpeg_.resize(tjBufSize(exposure.width, exposure.height, TJSAMP_420));
  unsigned char* jpeg = jpeg_.data();
  auto size = static_cast<unsigned long>(jpeg_.size());
  if (tjCompressFromYUV(compressor_.get(), luma, exposure.width, 1, exposure.height, TJSAMP_420, &jpeg, &size, kQuality,
                        TJFLAG_NOREALLOC)) {
    throw std::runtime_error(tjGetErrorStr2(compressor_.get()));
  }
  image.set_encoding(pb::ENCODING_JPEG);
  image.set_data(jpeg, size);
}
