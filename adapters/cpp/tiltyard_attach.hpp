// Attaches a running game to Tiltyard over TCP, as docs/editor.md describes. C++17.
// Make one tiltyard::Attachment, and call its poll on every frame. MinGW needs -lws2_32.
#pragma once

#include <chrono>
#include <fstream>
#include <random>

#include "tiltyard_attach/hmac.hpp"
#include "tiltyard_attach/socket.hpp"
#include "tiltyard_game.hpp"

namespace tiltyard {

struct AttachOptions {
  int port = 7000;  // env.kwargs.listen
  std::string host = "127.0.0.1";
  int most_fights = 0;  // the most that the game can host at once, or 0 for no limit
  std::string name;     // Tiltyard's messages call the game this.
  std::string token;    // By default it is in TILTYARD_GAME_TOKEN, or else in the user's token file.
  std::function<void(const std::string&)> log = [](const std::string& message) {
    std::fprintf(stderr, "Tiltyard: %s\n", message.c_str());
  };
};

namespace wire {

inline std::string token_file() {
  std::string folder = variable("XDG_CONFIG_HOME"), home = variable("HOME");
  if (folder.empty()) folder = (home.empty() ? variable("USERPROFILE") : home) + "/.config";
  return folder + "/tiltyard/game-token";
}

// Leaves out white space, and what an editor adds for UTF-8 or UTF-16.
inline std::string visible(const std::string& text) {
  std::string kept;
  for (char letter : text) {
    if (letter >= '!' && letter <= '~') kept += letter;
  }
  return kept;
}

inline std::string find_token(const std::string& given) {
  std::string token = visible(given);
  if (token.empty()) token = visible(variable("TILTYARD_GAME_TOKEN"));
  std::ifstream file(token_file(), std::ios::binary);
  for (std::string line; token.empty() && std::getline(file, line);) token = visible(line);
  return token;
}

}  // namespace wire

// It connects whenever Tiltyard listens, makes the fights that are asked for, and destroys them
// afterwards. All of that happens inside `poll`, on the caller's thread.
class Attachment {
 public:
  Attachment(std::string declaration, MakeFight make, AttachOptions options = {})
      : declaration_(std::move(declaration)), make_(std::move(make)), options_(std::move(options)) {}

  bool is_attached() const { return stage_ == kAttached; }

  // Answers what has arrived. While there are fights, it also waits up to so long for further
  // requests, but it returns as soon as a fight awaits a frame.
  void poll(int milliseconds = 0) {
    const auto end = Clock::now() + Milliseconds(milliseconds);
    if (!socket_.is_open() && Clock::now() >= due_) connect();
    for (int wait = 0; socket_.is_open();) {
      if (!send_replies()) wait = 0;
      if (socket_.wait(wait)) receive();
      const bool is_idle = send_replies();
      wait = static_cast<int>(std::chrono::ceil<Milliseconds>(end - Clock::now()).count());
      if (!is_idle || batches_.empty() || wait <= 0) break;
    }
    if (socket_.is_open() && !is_attached() && Clock::now() > due_) disconnect();
  }

  // Polls for ever, in a program that has no frame loop.
  [[noreturn]] void run() {
    for (;;) {
      poll(100);
      if (batches_.empty()) socket_.wait(100);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::milliseconds;
  enum Stage { kGreeting, kWelcome, kAttached };  // The first two name what it waits for.
  static constexpr int kRetryMs = 500, kRefusedMs = 5000, kHandshakeMs = 10000;
  static constexpr uint32_t kLargestHandshake = 1024, kLargestFrame = 1 << 28;

  void connect() {
    if (!socket_.resolve(options_.host, options_.port)) return give_up("There is no host " + options_.host + ".");
    socket_.open();
    due_ = Clock::now() + Milliseconds(socket_.is_open() ? kHandshakeMs : kRetryMs);
  }

  void disconnect() {
    socket_.close();
    batches_.clear();
    stage_ = kGreeting;
    due_ = Clock::now() + Milliseconds(kRetryMs);
  }

  void give_up(const std::string& why) {
    disconnect();
    due_ = Clock::now() + Milliseconds(kRefusedMs);
    if (why != last_logged_ && options_.log) options_.log(why);
    last_logged_ = why;
  }

  void receive() {
    if (!socket_.receive()) {
      if (is_attached()) last_logged_.clear();
      return disconnect();
    }
    try {
      while (socket_.received.size() >= 4) {
        wire::Reader stream{socket_.received};
        const auto size = stream.number<uint32_t>();
        if (size > (is_attached() ? kLargestFrame : kLargestHandshake)) throw not_tiltyard();
        if (socket_.received.size() - 4 < size) return;
        const std::string message = stream.take(size);
        socket_.received.erase(0, stream.place);
        if (stage_ == kGreeting) introduce({message});
        else if (stage_ == kWelcome) check_welcome({message});
        else route({message});
      }
    } catch (const std::runtime_error& error) {
      give_up(error.what());
    }
  }

  void introduce(wire::Reader in) {
    if (in.bytes.size() < 12 || in.take(8) != "TILTYARD") throw not_tiltyard();
    if (in.number() != wire::kVersion) throw std::runtime_error("It speaks another version of the protocol.");
    const std::string token = wire::find_token(options_.token);
    if (token.empty()) throw std::runtime_error("There is no token. Copy it to " + wire::token_file() + ".");
    std::string ours;
    for (std::random_device random; ours.size() < 32;) ours += static_cast<char>(random());
    const std::string challenges = in.take(32) + ours;
    expected_proof_ = wire::hmac(token, "tiltyard" + challenges);
    wire::Writer out{ours + wire::hmac(token, "game" + challenges)};
    out.number(options_.most_fights);
    out.block(options_.name.substr(0, 200));
    send(out.bytes);
    stage_ = kWelcome;
  }

  void check_welcome(wire::Reader in) {
    if (in.number() != 0) throw std::runtime_error(in.block());
    if (!wire::is_same_proof(expected_proof_, in.bytes.substr(4))) throw not_tiltyard();
    stage_ = kAttached;
  }

  void route(wire::Reader in) {
    const int number = in.number();
    wire::Reader ahead = in;
    switch (ahead.number()) {
      case wire::kClose: batches_.erase(number); break;
      case wire::kTurnAway: throw std::runtime_error(ahead.block());
      default: batches_.try_emplace(number, declaration_, make_).first->second.begin(in);
    }
  }

  // Returns false if a reply has to wait for a frame.
  bool send_replies() {
    bool is_idle = true;
    for (auto& [number, batch] : batches_) {
      if (const auto reply = batch.owes_reply() ? batch.reply() : std::nullopt) {
        wire::Writer out;
        out.number(number);
        send(out.bytes + *reply);
      }
      is_idle = is_idle && !batch.owes_reply();
    }
    socket_.send();
    return is_idle;
  }

  void send(const std::string& message) {
    wire::Writer frame;
    frame.block(message);
    socket_.unsent += frame.bytes;
  }

  std::runtime_error not_tiltyard() const {
    return std::runtime_error("The program at port " + std::to_string(options_.port) + " is not the expected Tiltyard.");
  }

  std::string declaration_;
  MakeFight make_;
  AttachOptions options_;
  wire::Socket socket_;
  Stage stage_ = kGreeting;
  Clock::time_point due_;  // when to connect again, or else to give up on the handshake
  std::string expected_proof_, last_logged_;
  std::map<int, wire::Batch> batches_;
};

}  // namespace tiltyard
