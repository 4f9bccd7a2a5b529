#include <CLI/CLI.hpp>
#include <iostream>

#include "application.hpp"

int main(int count, char** arguments) {
  Options options;
  options.link.station = "bench";
  CLI::App app("Streams a Varjo XR-4's cameras to Jigless, and draws its guidance in the headset.");
  app.add_option("--pairing", options.link.pairing, "The file from `jigless pair`");
  app.add_option("--station", options.link.station, "The bench that this headset works at")->capture_default_str();
  auto* serial = app.add_option("--serial", options.link.serial, "Start a run on this serial number");
  serial->needs(app.add_option("--operator", options.link.operator_name, "Who does that run")->needs(serial));
  app.add_flag("--mono", options.link.is_mono, "Send the left camera only");
  app.add_flag("--limited-range", options.link.is_limited_range, "The cameras' luma runs from 16 to 235");
  app.add_option("--record", options.record, "Save the cameras' stream in this new folder");
  app.add_flag("--check", options.check, "Print the stream, lenses, transforms and button presses; send nothing");
  auto* replay = app.add_option("--replay", options.replay.recording, "Play this recording instead of using a headset");
  app.add_option("--out", options.replay.out, "Write the replay's views to this folder, with no window")->needs(replay);
  app.add_option("--speed", options.replay.speed, "Of the replay")->needs(replay)->check(CLI::Range(0.01, 100.0));
  app.add_option("--delay-ms", options.link.delay_ms, "Hold each result back")->check(CLI::Range(0, 10'000));
  CLI11_PARSE(app, count, arguments);
  try {
    if (options.link.pairing.empty() && !options.check && options.record.empty()) {
      throw std::runtime_error("give --pairing, --record or --check; --help lists the options");
    }
    run(options);
  } catch (const std::exception& error) {
    std::cerr << "jigless-varjo: " << error.what() << '\n';
    return 1;
  }
}
