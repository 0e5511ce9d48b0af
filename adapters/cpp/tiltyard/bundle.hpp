// Reads a bundle and checks it against its signature, and finds a player's arm of a release.
#pragma once

#include <fstream>
#include <functional>

#include "crypto.hpp"
#include "json.hpp"

namespace tiltyard::runtime {

constexpr int kFormat = 1;

// Reads a file by its name, from a folder, an archive or a download. Returns false if it cannot.
using Files = std::function<bool(const std::string& name, std::string& bytes)>;

inline bool read_to_end(std::ifstream file, std::string& bytes) {
  bytes.clear();
  for (char piece[4096]; file.read(piece, sizeof piece), file.gcount();) {
    bytes.append(piece, static_cast<size_t>(file.gcount()));
  }
  return file.eof();
}

inline Files folder(std::string path) {
  return [path](const std::string& name, std::string& bytes) {
    return read_to_end(std::ifstream(path + "/" + name, std::ios::binary), bytes);
  };
}

// Returns the text in lower case, without the blank space round it.
inline std::string normalised(std::string text) {
  const char* const kBlank = " \t\n\v\f\r";
  text.erase(text.find_last_not_of(kBlank) + 1);
  text.erase(0, text.find_first_not_of(kBlank));
  for (char& letter : text) {
    if ('A' <= letter && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

// Anybody can forge a signature for the key of all zeros, which is a likely placeholder.
inline bool is_key_name(const std::string& key) {
  return from_hex(key).size() == 32 && key.find_first_not_of('0') != key.npos;
}

// A platform with no id to give gives one of these to all: nothing, "n/a", or a GUID of zeros.
inline bool is_player_id(const std::string& player) {
  const std::string id = normalised(player);
  return !id.empty() && id != "n/a" && (id.size() < 16 || id.find_first_not_of("0-") != id.npos);
}

inline std::string with_line_endings(const std::string& text, std::string_view ending) {
  std::string converted;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\n') converted += ending;
    else if (text[at] != '\r' || text[at + 1] != '\n') converted += text[at];
  }
  return converted;
}

// Gives the content the line endings with which it has this hash. Returns false if there are none.
inline bool restore(std::string& content, const std::string& hash) {
  if (to_hex(sha256(content)) == hash) return true;
  for (const char* ending : {"\n", "\r\n"}) {
    std::string converted = with_line_endings(content, ending);
    if (to_hex(sha256(converted)) != hash) continue;
    content.swap(converted);
    return true;
  }
  return false;
}

struct Bundle {
  std::string id, signer, weights;
  Json monster;

  // Returns why the bundle is refused, or "". `trusted` is a public key in hex, or empty for any.
  std::string read(const Files& files, const std::string& trusted) {
    std::string found, seal, content;
    if (!files("manifest.json", found) || !files("manifest.sig", seal)) return "It has no manifest.";
    const std::string written = with_line_endings(found, "\n");  // Manifests are signed so.
    seal = normalised(seal);
    signer = seal.substr(0, 64);
    const bool is_whole = seal.size() == 193 && seal[64] == ' ';
    if (!is_whole ||
        !is_signed(from_hex(signer), from_hex(seal.substr(65)), "tiltyard bundle 1\n" + written)) {
      return "manifest.json does not match its signature.";
    }
    if (!trusted.empty() && trusted != signer) {
      return "It is signed by " + signer + ", which is not trusted. The trusted key is " + trusted + ".";
    }
    const Json manifest = Json::parse(written);
    if (manifest["format"].whole() != kFormat) return "It needs a newer runtime.";
    const Json& hashes = manifest["files"];
    for (const std::string& name : hashes.keys) {
      const bool is_plain = name.find_first_of("/\\:") == name.npos;
      if (!is_plain || !files(name, content)) return name + " is missing.";
      if (!restore(content, hashes[name].text)) {
        if (found == written) return name + " does not match its hash.";
        return "Its line endings have been converted, as git does, and " + name + " cannot be restored.";
      }
      if (name == "monster.json") monster = Json::parse(content);
      if (name == "weights.safetensors") weights = content;
    }
    id = to_hex(sha256(written)).substr(0, 12);
    return "";
  }
};

struct Arm {
  std::string bundle, label;  // The bundle is empty if the release cannot be read.

  static Arm of(const Json& release, const std::string& player) {
    const std::string &salt = release["salt"].text, &step = release["label"].text;
    const int percent = release["percent"].whole();
    uint32_t place = 0;
    for (uint8_t byte : sha256(salt + ":" + player).substr(0, 4)) {
      place = place << 8 | byte;
    }
    const bool is_chosen = static_cast<int>(place % 100) < percent;
    const std::string& id = release[is_chosen ? "candidate" : "stable"].text;
    const bool is_sound = release["format"].whole() == kFormat && from_hex(id).size() == 6 &&
                          !salt.empty() && !step.empty() && 0 <= percent && percent <= 100;
    return is_sound ? Arm{id, step} : Arm{};
  }
};

}  // namespace tiltyard::runtime
