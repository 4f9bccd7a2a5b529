#include "pairing.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

constexpr const char* kTokenLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";

Pairing Pairing::read(const std::filesystem::path& path) {
  const auto refusal = [&](const std::string& why) { return std::runtime_error(path.u8string() + ": " + why); };
  std::ifstream file(path);
  if (!file) throw refusal("cannot be read");
  Pairing pairing;
  try {
    const auto json = nlohmann::json::parse(file);
    if (json.at("version") != 1) throw refusal("is from another version of Jigless");
    pairing = {json.at("address"), json.at("token"), json.value("certificate", "")};
  } catch (const nlohmann::json::exception&) {
    throw refusal("is not a file from `jigless pair`");
  }
  if (pairing.token.empty() || pairing.token.find_first_not_of(kTokenLetters) != std::string::npos) {
    throw refusal("holds no valid token");
  }
  if (pairing.certificate.empty() && pairing.address.substr(0, pairing.address.rfind(':')) != "127.0.0.1") {
    throw refusal(pairing.address + " needs a certificate; make the pairing with `jigless pair`");
  }
  return pairing;
}
