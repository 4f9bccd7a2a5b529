// Plays a recording at its own pace, and stands in for the compositor: the video, straightened, under the layer.
#include <turbojpeg.h>

#include <algorithm>
#include <glm/gtc/matrix_transform.hpp>

#include "lens.hpp"
#include "recording.hpp"
#include "shader.hpp"

namespace {

constexpr int kWidth = kReplayEyeSize[0], kHeight = kReplayEyeSize[1], kCells = 48;
constexpr double kFocal = 730, kNear = 0.02;

constexpr const char* kVertex = R"(
layout(location = 0) in vec4 clip_and_pixel;
out vec2 pixel;
void main() {
  pixel = clip_and_pixel.zw + 0.5;
  gl_Position = vec4(clip_and_pixel.xy, 0, 1);
})";
constexpr const char* kFragment = R"(
uniform sampler2D nv12;
uniform vec4 size;
in vec2 pixel;
out vec4 colour;
void main() {
  ivec2 pair = ivec2(pixel) / 2 * ivec2(2, 1) + ivec2(0, size.y);
  float luma = texture(nv12, pixel / vec2(textureSize(nv12, 0))).r;
  float blue = texelFetch(nv12, pair, 0).r - 0.502, red = texelFetch(nv12, pair + ivec2(1, 0), 0).r - 0.502;
  bool is_seen = all(greaterThan(pixel, vec2(0))) && all(lessThan(pixel, size.xy));
  colour = vec4(float(is_seen) * (luma + vec3(1.402 * red, -0.344 * blue - 0.714 * red, 1.772 * blue)), 1);
})";

class ReplayHeadset : public Headset {
 public:
  explicit ReplayHeadset(const ReplayOptions& options)
      : options_(options), recording_(options.recording), video_(kVertex, kFragment) {
    if (!options.out.empty()) std::filesystem::create_directories(options.out);
    glGenFramebuffers(1, &target_);
    glBindFramebuffer(GL_FRAMEBUFFER, target_);
    glFramebufferTexture(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, new_texture(2 * kWidth, kHeight, nullptr, GL_RGBA), 0);
    glGenVertexArrays(1, &layout_);
    glGenBuffers(1, &grid_);
  }

  ~ReplayHeadset() override {
    is_stopping_ = true;
    if (camera_.joinable()) camera_.join();
  }

  void start_cameras(FrameCallback callback) override {
    camera_ = std::thread([this, callback] {
      try {
        play(callback);
      } catch (...) {
        failure_ = std::current_exception();
      }
      has_ended_ = true;
    });
  }

  bool begin_frame(Display& display) override {
    for (bool was_over = false; !(shown_ = frames_.take()); was_over = has_ended_) {
      if (was_over && failure_) std::rethrow_exception(failure_);
      if (was_over) return false;
    }
    const double right = kNear * kWidth / 2 / kFocal, top = kNear * kHeight / 2 / kFocal;
    display = {{}, shown_->exposure.time, {}, ""};
    glBindFramebuffer(GL_FRAMEBUFFER, target_);
    for (int eye : {0, 1}) {
      display.views.push_back({kFlip * glm::inverse(world_from_camera(shown_->exposure, eye)),
                               glm::frustum(-right, right, -top, top, kNear, 100.0),
                               {eye * kWidth, 0, kWidth, kHeight}});
      draw_video(eye);
    }
    return true;
  }

  void end_frame() override {
    if (options_.out.empty()) return;
    std::vector<std::uint8_t> picture(4 * 2 * kWidth * kHeight);
    glReadPixels(0, 0, 2 * kWidth, kHeight, GL_RGBA, GL_UNSIGNED_BYTE, picture.data());
    std::vector<unsigned char> jpeg(tjBufSize(2 * kWidth, kHeight, TJSAMP_444));
    unsigned char* start = jpeg.data();
    unsigned long size = 0;
    const std::unique_ptr<void, int (*)(void*)> compressor(tjInitCompress(), tjDestroy);
    const int failed = tjCompress2(compressor.get(), picture.data(), 2 * kWidth, 0, kHeight, TJPF_RGBA, &start, &size,
                                   TJSAMP_444, 95, TJFLAG_BOTTOMUP | TJFLAG_NOREALLOC);
    const auto& all = recording_.exposures;
    const auto own =
        std::partition_point(all.begin(), all.end(), [&](auto& it) { return it.time < shown_->exposure.time; });
    const auto path = options_.out / numbered(own - all.begin(), ".jpg");
    std::ofstream file(path, std::ios::binary);
    if (failed || !file.write(reinterpret_cast<char*>(start), static_cast<std::streamsize>(size)).flush()) {
      throw std::runtime_error(path.u8string() + ": cannot be written");
    }
  }

 private:
  void play(const FrameCallback& callback) {
    using Clock = std::chrono::steady_clock;
    const auto started = Clock::now();
    for (std::size_t number = 0; number < recording_.exposures.size() && !is_stopping_; ++number) {
      const auto frame = std::make_shared<const CameraFrame>(recording_.frame(number));
      const std::chrono::duration<double, std::nano> due(frame->exposure.time - recording_.exposures[0].time);
      while (!is_stopping_ && Clock::now() - started < due / options_.speed) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
      callback(frame->exposure, {frame->nv12[0].data(), frame->nv12[1].data()});
      frames_.put(frame);
    }
  }

  void draw_video(int eye) {
    const Exposure& exposure = shown_->exposure;
    const Lens lens = Lens::of(exposure.eyes[eye].intrinsics, exposure.width, exposure.height);
    std::vector<glm::vec4> grid;
    for (int index = 0; index < kCells * 2 * (kCells + 1); ++index) {  // a strip per row
      const int row = index / (2 * (kCells + 1)) + index % 2, column = index / 2 % (kCells + 1);
      const glm::dvec2 clip = 2.0 * glm::dvec2(column, row) / double{kCells} - 1.0;
      grid.emplace_back(clip, lens.project({clip.x * kWidth / 2, -clip.y * kHeight / 2, kFocal}));
    }
    glDisable(GL_BLEND);
    glViewport(eye * kWidth, 0, kWidth, kHeight);
    glBindVertexArray(layout_);
    glBindBuffer(GL_ARRAY_BUFFER, grid_);
    glBufferData(GL_ARRAY_BUFFER, static_cast<GLsizeiptr>(grid.size() * sizeof grid[0]), grid.data(), GL_STREAM_DRAW);
    glVertexAttribPointer(0, 4, GL_FLOAT, GL_FALSE, 0, nullptr);
    glEnableVertexAttribArray(0);
    const GLuint texture = new_texture(exposure.stride, exposure.height * 3 / 2, shown_->nv12[eye].data());
    video_.use();
    video_.set("size", glm::vec4(exposure.width, exposure.height, 0, 0));
    for (int row = 0; row < kCells; ++row) glDrawArrays(GL_TRIANGLE_STRIP, row * 2 * (kCells + 1), 2 * (kCells + 1));
    glDeleteTextures(1, &texture);
  }

  const ReplayOptions options_;
  const Recording recording_;
  const Shader video_;
  GLuint target_ = 0, layout_ = 0, grid_ = 0;
  Mailbox frames_;
  SharedFrame shown_;
  std::exception_ptr failure_;
  std::atomic<bool> is_stopping_ = false, has_ended_ = false;
  std::thread camera_;
};

}  // namespace

std::unique_ptr<Headset> open_replay(const ReplayOptions& options) { return std::make_unique<ReplayHeadset>(options); }
