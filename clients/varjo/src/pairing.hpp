// The file that `jigless pair` writes.
#pragma once

#include <filesystem>
#include <string>

struct Pairing {
  std::string address, token, certificate;

  // Its errors never quote the file, which is secret.
  static Pairing read(const std::filesystem::path& path);
};
