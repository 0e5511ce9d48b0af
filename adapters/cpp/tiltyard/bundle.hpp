// Reads a bundle and checks it against its signature, and finds a player's arm of a release.
#pragma once

#include <fstream>
#include <functional>


#include "ed25519.hpp"
#include "json.hpp"

namespace tiltyard::runtime {

constexpr int kFormat = 1;

// Gives the bytes of a file by its name, from a folder, an archive or a download. False if it cannot.
using Files = std::function<bool(const std::string& name, std::string& bytes)>;

inline Files folder(std::string path) {
  return [path](const std::string& name, std::string& bytes) {
    std::ifstream file(path + "/" + name, std::ios::binary);
    bytes.clear();
    for (char piece[4096]; file.read(piece, sizeof piece), file.gcount();) {
      bytes.append(piece, static_cast<size_t>(file.gcount()));
    }
    return file.eof();
  };
}

struct Bundle {
  std::string id, signer, weights;
  Json monster;

  // Returns why it is refused, or nothing. `trusted` is a public key in hex, or empty for any.
  std::string read(const Files& files, const std::string& trusted) {
    std::string written, seal, content;
    if (!files("manifest.json", written) || !files("manifest.sig", seal)) return "It has no manifest.";
    signer = seal.substr(0, 64);
    const bool is_whole = seal.size() == 193 && seal[64] == ' ';
    if (!is_whole ||
        !is_signed(from_hex(signer), from_hex(seal.substr(65)), "tiltyard bundle 1\n" + written)) {
      return "manifest.json does not match its signature.";
    }
    if (!trusted.empty() && trusted != signer) return "Its signer is not trusted.";
    const Json manifest = Json::parse(written);
    if (manifest["format"].whole() != kFormat) return "It needs a newer runtime.";
    const Json& hashes = manifest["files"];
    for (const std::string& name : hashes.keys) {
      const bool is_plain = name.find_first_of("/\\:") == name.npos;
      if (!is_plain || !files(name, content) || to_hex(sha256(content)) != hashes[name].text) {
        return name + " does not match its hash.";
      }
      if (name == "monster.json") monster = Json::parse(content);
      if (name == "weights.safetensors") weights = content;
    }
    id = to_hex(sha256(written)).substr(0, 12);
    return "";
  }
};

struct Arm {
  std::string bundle, label;  // no bundle where the release cannot be read

  static Arm of(const Json& release, const std::string& player) {
    uint32_t place = 0;
    for (uint8_t byte : sha256(release["salt"].text + ":" + player).substr(0, 4)) {
      place = place << 8 | byte;
    }
    const bool is_chosen = static_cast<int>(place % 100) < release["percent"].whole();
    const std::string& id = release[is_chosen ? "candidate" : "stable"].text;
    const bool is_sound = release["format"].whole() == kFormat && from_hex(id).size() == 6;
    return is_sound ? Arm{id, release["label"].text} : Arm{};
  }
};

}  // namespace tiltyard::runtime
