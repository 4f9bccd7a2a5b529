// The Varjo Native SDK: pass-through video, its NV12 stream, and one transparent OpenGL layer.
#include <epoxy/gl.h>

#include <Varjo.h>
#include <Varjo_datastream.h>
#include <Varjo_events.h>
#include <Varjo_gl.h>
#include <Varjo_layers.h>
#include <Varjo_math.h>
#include <Varjo_mr.h>

#include <algorithm>
#include <atomic>
#include <glm/gtc/type_ptr.hpp>
#include <optional>
#include <stdexcept>

#include "headset.hpp"

static_assert(VARJO_VERSION_MAJOR * 100 + VARJO_VERSION_MINOR >= 406, "the XR-4's lens needs SDK 4.6 or later");

namespace {

constexpr varjo_ChannelFlag kBothEyes = varjo_ChannelFlag_Left | varjo_ChannelFlag_Right;
constexpr varjo_DataFlag kNeeded = varjo_DataFlag_Buffer | varjo_DataFlag_Intrinsics | varjo_DataFlag_Extrinsics;
constexpr int kTextures = 3;
constexpr Nanoseconds kRetryPeriod = 1'000'000'000;

class VarjoHeadset : public Headset {
 public:
  VarjoHeadset() : session_(varjo_IsAvailable() ? varjo_SessionInit() : nullptr, varjo_SessionShutDown) {
    if (!session_) throw std::runtime_error("no Varjo headset is available; is Varjo Base running?");
    info_.reset(varjo_CreateFrameInfo(session()));
    create_layer();
  }

  ~VarjoHeadset() override {
    stop_stream();
    varjo_MRSetVideoRender(session(), varjo_False);
  }

  void start_cameras(FrameCallback callback) override {
    callback_ = std::move(callback);
    if (const std::string why = start_stream(); !why.empty()) throw std::runtime_error(why);
  }

  bool begin_frame(Display& display) override {
    display.button.clear();
    for (varjo_Event event{}; varjo_PollEvent(session(), &event);) handle(event, display);
    varjo_WaitSync(session(), info_.get());
    display.time = info_->displayTime;
    if (!stream_ && display.time - tried_at_ > kRetryPeriod) {
      tried_at_ = display.time;
      stream_trouble_ = start_stream();
    }
    display.trouble = !stream_ ? stream_trouble_ : is_tracking_ ? "" : "The headset has lost its tracking";

    std::int32_t index = 0;
    varjo_BeginFrameWithLayers(session());
    varjo_AcquireSwapChainImage(swap_chain_.get(), &index);
    glBindFramebuffer(GL_FRAMEBUFFER, targets_.at(index));
    glClearColor(0, 0, 0, 0);
    glClear(GL_COLOR_BUFFER_BIT);
    display.views.clear();
    for (std::size_t number = 0; number < views_.size(); ++number) {
      varjo_LayerMultiProjView& view = views_[number];
      varjo_FovTangents tangents = varjo_GetFovTangents(session(), static_cast<std::int32_t>(number));
      view.projection = varjo_GetProjectionMatrix(&tangents);
      varjo_UpdateNearFarPlanes(view.projection.value, varjo_ClipRangeMinusOneToOne, 0.02, 100);
      std::copy_n(info_->views[number].viewMatrix, 16, view.view.value);
      if (const auto& port = view.viewport; info_->views[number].enabled) {
        display.views.push_back({glm::make_mat4(view.view.value),
                                 glm::make_mat4(view.projection.value),
                                 {port.x, port.y, port.width, port.height}});
      }
    }
    return true;
  }

  void end_frame() override {
    const varjo_LayerHeader header{varjo_LayerMultiProjType, varjo_LayerFlag_BlendMode_AlphaBlend};
    varjo_LayerMultiProj layer{header, varjo_SpaceLocal, static_cast<std::int32_t>(views_.size()), views_.data()};
    varjo_LayerHeader* layers[] = {&layer.header};
    varjo_SubmitInfoLayers submission{info_->frameNumber, 0, 1, layers};
    varjo_ReleaseSwapChainImage(swap_chain_.get());
    varjo_EndFrameWithLayers(session(), &submission);
  }

 private:
  varjo_Session* session() const { return session_.get(); }

  std::string last_error() const {
    const varjo_Error error = varjo_GetError(session());
    return error == varjo_NoError ? "" : std::string("Varjo: ") + varjo_GetErrorDesc(error);
  }

  // The views lie in one texture, a left and a right one to a row.
  void create_layer() {
    swap_chain_.reset();
    views_.assign(varjo_GetViewCount(session()), {});
    varjo_SwapChainConfig2 config{varjo_TextureFormat_R8G8B8A8_SRGB, kTextures, 0, 0, 1};
    const auto sizing = views_.size() > 2 ? varjo_TextureSize_Type_Quad : varjo_TextureSize_Type_Stereo;
    for (std::size_t number = 0; number < views_.size(); ++number) {
      varjo_SwapChainViewport& port = views_[number].viewport;
      varjo_GetTextureSize(session(), sizing, static_cast<std::int32_t>(number), &port.width, &port.height);
      port.x = number % 2 ? views_[number - 1].viewport.width : 0;
      port.y = number % 2 ? views_[number - 1].viewport.y : config.textureHeight;
      config.textureWidth = std::max(config.textureWidth, port.x + port.width);
      config.textureHeight = std::max(config.textureHeight, port.y + port.height);
    }
    swap_chain_.reset(varjo_GLCreateSwapChain(session(), &config));
    if (!swap_chain_)
      throw std::runtime_error("no layer can be made; does OpenGL run on the headset's GPU? " + last_error());
    for (auto& view : views_) view.viewport.swapChain = swap_chain_.get();
    for (int index = 0; index < kTextures; ++index) {
      if (!targets_[index]) glGenFramebuffers(1, &targets_[index]);
      glBindFramebuffer(GL_FRAMEBUFFER, targets_[index]);
      const GLuint texture = varjo_ToGLTexture(varjo_GetSwapChainImage(swap_chain_.get(), index));
      glFramebufferTexture(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, texture, 0);
    }
  }

  void handle(const varjo_Event& event, Display& display) {
    const varjo_EventType type = event.header.type;
    if (type == varjo_EventType_Button && event.data.button.buttonId == varjo_ButtonId_Application) {
      display.button.push_back(event.data.button.pressed == varjo_True);
    } else if (type == varjo_EventType_TrackingStatus) {
      is_tracking_ = event.data.trackingStatus.status == varjo_TrackingStatus_Ok;
    } else if (type == varjo_EventType_TextureSizeChange) {
      create_layer();
    } else if ((type == varjo_EventType_DataStreamStop && event.data.dataStreamStop.streamId == stream_) ||
               (type == varjo_EventType_MRDeviceStatus &&
                event.data.mrDeviceStatus.status != varjo_MRDeviceStatus_Connected)) {
      stop_stream();
      stream_trouble_ = "The headset's cameras have stopped";
      tried_at_ = event.header.timestamp;
    }
  }

  // Returns why it could not.
  std::string start_stream() {
    varjo_SyncProperties(session());
    if (!varjo_HasProperty(session(), varjo_PropertyKey_MRAvailable) ||
        !varjo_GetPropertyBool(session(), varjo_PropertyKey_MRAvailable)) {
      return "the headset's pass-through cameras are not available";
    }
    last_error();
    varjo_MRSetVideoRender(session(), varjo_True);
    std::vector<varjo_StreamConfig> configs(varjo_GetDataStreamConfigCount(session()));
    varjo_GetDataStreamConfigs(session(), configs.data(), static_cast<std::int32_t>(configs.size()));
    const auto config = std::find_if(configs.begin(), configs.end(), [](const varjo_StreamConfig& it) {
      return it.streamType == varjo_StreamType_DistortedColor && it.bufferType == varjo_BufferType_CPU &&
             it.format == varjo_TextureFormat_NV12 && (it.channelFlags & kBothEyes) == kBothEyes;
    });
    if (config == configs.end()) return "the headset offers no NV12 colour stream, which needs Varjo Base Pro";
    stream_from_head_ = glm::make_mat4(config->streamTransform.value);
    varjo_StartDataStream(session(), config->streamId, kBothEyes, on_frame, this);
    const std::string why = last_error();
    if (why.empty()) stream_ = config->streamId;
    return why;
  }

  void stop_stream() {
    if (stream_) varjo_StopDataStream(session(), *stream_);
    stream_.reset();
  }

  static void on_frame(const varjo_StreamFrame* frame, varjo_Session* session, void* own) {
    const auto& headset = *static_cast<VarjoHeadset*>(own);
    if ((frame->channels & kBothEyes) != kBothEyes || (frame->dataFlags & kNeeded) != kNeeded || !headset.is_tracking_)
      return;
    Exposure exposure;
    exposure.time = frame->metadata.distortedColor.timestamp;
    exposure.world_from_head = glm::make_mat4(frame->hmdPose.value);
    exposure.stream_from_head = headset.stream_from_head_;
    Pixels pixels{};
    varjo_BufferId buffers[2];
    for (int eye : {0, 1}) {
      const varjo_CameraIntrinsics2 lens = varjo_GetCameraIntrinsics2(session, frame->id, frame->frameNumber, eye);
      const varjo_Matrix extrinsics = varjo_GetCameraExtrinsics(session, frame->id, frame->frameNumber, eye);
      Intrinsics& intrinsics = exposure.eyes[eye].intrinsics;
      intrinsics = {static_cast<int>(lens.model),
                    {lens.principalPointX, lens.principalPointY},
                    {lens.focalLengthX, lens.focalLengthY},
                    {}};
      std::copy_n(lens.distortionCoefficients, 8, intrinsics.coefficients.begin());
      exposure.eyes[eye].camera_from_stream = glm::make_mat4(extrinsics.value);
      buffers[eye] = varjo_GetBufferId(session, frame->id, frame->frameNumber, eye);
      if (buffers[eye] == varjo_InvalidId) continue;
      varjo_LockDataStreamBuffer(session, buffers[eye]);
      const varjo_BufferMetadata buffer = varjo_GetBufferMetadata(session, buffers[eye]);
      if (eye == 0) {
        exposure.width = buffer.width;
        exposure.height = buffer.height;
        exposure.stride = buffer.rowStride;
      }
      if (buffer.rowStride == exposure.stride && buffer.byteSize > 0 &&
          static_cast<std::size_t>(buffer.byteSize) >= exposure.bytes()) {
        pixels[eye] = static_cast<const std::uint8_t*>(varjo_GetBufferCPUData(session, buffers[eye]));
      }
    }
    if (pixels[0] && pixels[1]) headset.callback_(exposure, pixels);
    for (varjo_BufferId buffer : buffers) {
      if (buffer != varjo_InvalidId) varjo_UnlockDataStreamBuffer(session, buffer);
    }
  }

  // Destroyed from the last to the first, which is the order that the SDK asks for.
  std::unique_ptr<varjo_Session, void (*)(varjo_Session*)> session_;
  std::unique_ptr<varjo_FrameInfo, void (*)(varjo_FrameInfo*)> info_{nullptr, varjo_FreeFrameInfo};
  std::unique_ptr<varjo_SwapChain, void (*)(varjo_SwapChain*)> swap_chain_{nullptr, varjo_FreeSwapChain};
  std::vector<varjo_LayerMultiProjView> views_;
  std::array<GLuint, kTextures> targets_{};
  FrameCallback callback_;
  std::optional<varjo_StreamId> stream_;
  glm::dmat4 stream_from_head_{1};
  std::string stream_trouble_;
  Nanoseconds tried_at_ = 0;
  std::atomic<bool> is_tracking_ = true;
};

}  // namespace

std::unique_ptr<Headset> open_varjo() { return std::make_unique<VarjoHeadset>(); }
