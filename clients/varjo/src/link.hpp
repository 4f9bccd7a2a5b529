// The connection to the gateway. It has threads of its own, and no method waits for the network.
#pragma once

#include "controls.hpp"
#include "frames.hpp"
#include "scene.hpp"

struct LinkOptions {
  std::filesystem::path pairing;
  std::string station, serial, operator_name;  // with a serial number, a run is started unless that one is open
  bool is_limited_range = false, is_mono = false;
  int delay_ms = 0;  // holds results back, as a slow network would
};

struct News {
  std::shared_ptr<const Scene> scene;  // null until the first result
  std::string trouble;
  std::uint64_t results = 0, connections = 0;
};

class Link {
 public:
  explicit Link(const LinkOptions& options);
  ~Link();
  void send(SharedFrame frame);
  void send(Command command);
  News news();

 private:
  struct State;  // keeps gRPC's headers to one file
  std::unique_ptr<State> state_;
};
