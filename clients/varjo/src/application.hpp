// The render loop, and what it joins together.
#pragma once

#include "link.hpp"

struct Options {
  LinkOptions link;
  ReplayOptions replay;
  std::filesystem::path record;
  bool check = false;
};

// Until the recording ends or the user quits. Prints a line of JSON with its counts and timings.
void run(const Options& options);
