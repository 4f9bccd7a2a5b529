#include "application.hpp"

#include <algorithm>
#include <csignal>
#include <iostream>

#include "lens.hpp"
#include "painter.hpp"
#include "recording.hpp"
#include "window.hpp"

namespace {

constexpr Nanoseconds kCheckPeriod = 2'000'000'000;
volatile std::sig_atomic_t is_interrupted = 0;

// Of the latest few thousand times, for one thread.
class Stopwatch {
 public:
  template <typename Work>
  void time(const Work& work) {
    const auto started = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - started;
    milliseconds_[count_++ % milliseconds_.size()] = taken.count();
  }

  friend std::ostream& operator<<(std::ostream& out, Stopwatch watch) {
    const std::size_t kept = std::min(watch.count_, watch.milliseconds_.size());
    std::sort(watch.milliseconds_.begin(), watch.milliseconds_.begin() + static_cast<std::ptrdiff_t>(kept));
    return out << R"({"count": )" << watch.count_ << R"(, "p50_ms": )" << watch.milliseconds_[kept / 2]
               << R"(, "p99_ms": )" << watch.milliseconds_[kept * 99 / 100] << '}';
  }

 private:
  std::vector<double> milliseconds_ = std::vector<double>(4096);
  std::size_t count_ = 0;
};

std::unique_ptr<Headset> open_headset(const ReplayOptions& replay) {
  if (!replay.recording.empty()) return open_replay(replay);
#ifdef JIGLESS_WITH_VARJO
  return open_varjo();
#else
  throw std::runtime_error("this build has no Varjo SDK; give --replay, or build it with -DVARJO_SDK=FOLDER");
#endif
}

// Returns false once the user asks to leave.
bool obey(Window& window, const Display& display, Button& button, std::optional<Link>& link) {
  std::vector<std::optional<Command>> commands;
  const std::string keys = window.keys();
  for (char key : keys) commands.push_back(command_of_key(key));
  for (bool is_pressed : display.button) {
    if (!link) std::cout << "button: " << (is_pressed ? "pressed" : "released") << std::endl;
    commands.push_back(button.change(is_pressed, display.time));
  }
  for (const auto& command : commands) {
    if (command && link) link->send(*command);
  }
  return !is_interrupted && keys.find('Q') == std::string::npos;
}

}  // namespace

void run(const Options& options) {
  for (int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { is_interrupted = 1; });
  const bool is_mirrored = !options.replay.recording.empty() && options.replay.out.empty();
  const auto [width, height] = kReplayEyeSize;
  // Each of these is used by those after it, so they go in the reverse order.
  FramePool pool;
  Mailbox to_check;
  Stopwatch callback_time, render_time;
  std::optional<Link> link;
  std::optional<Recorder> recorder;
  if (!options.link.pairing.empty() && !options.check) link.emplace(options.link);
  Window window(is_mirrored ? 2 * width : 640, is_mirrored ? height : 80, options.replay.out.empty());
  Painter painter;
  auto headset = open_headset(options.replay);
  if (!options.record.empty()) recorder.emplace(options.record);

  headset->start_cameras([&](const Exposure& exposure, const Pixels& pixels) {
    callback_time.time([&] {
      const SharedFrame frame = pool.copy(exposure, pixels);
      if (link) link->send(frame);
      if (recorder) recorder->add(frame);
      if (options.check) to_check.put(frame);
    });
  });
  Button button;
  News news;
  std::string notice;
  Nanoseconds checked_at = -kCheckPeriod;
  bool goes_on = true;
  for (Display display; goes_on && headset->begin_frame(display);) {
    render_time.time([&] {
      goes_on = obey(window, display, button, link);
      if (link) news = link->news();
      const std::string recording = recorder && recorder->has_failed() ? "The recording cannot be written" : "";
      std::string latest;
      for (const std::string& trouble : {recording, news.trouble, display.trouble, button.hint(display.time)}) {
        if (!trouble.empty()) latest = trouble;
      }
      if (latest != notice && !latest.empty()) std::cerr << latest << '\n';
      painter.prepare(news.scene, notice = latest);
    });
    painter.draw(display);
    headset->end_frame();
    if (is_mirrored) window.mirror(2 * width, height);
    if (const auto frame = display.time >= checked_at + kCheckPeriod ? to_check.take({}) : nullptr) {
      checked_at = display.time;
      std::cout << describe(frame->exposure, frame->nv12[0]) << "shown "
                << (display.time - frame->exposure.time) / 1'000'000 << " ms after its exposure, in "
                << display.views.size() << " views  (expect under 100 ms)\n"
                << std::endl;
    }
  }
  headset.reset();
  std::cout << R"({"results": )" << news.results << R"(, "connections": )" << news.connections << R"(, "callback": )"
            << callback_time << R"(, "render": )" << render_time << "}\n";
  if (recorder && recorder->has_failed())
    throw std::runtime_error(options.record.u8string() + ": could not all be written");
}
