// Makes the calls that a Recorder has written, from standard input, and prints what comes of them.
#include <iostream>
#include <thread>

#include "tiltyard/runtime.hpp"

using namespace tiltyard::runtime;

enum Call { kLoad, kFollow, kBegin, kDecide, kEnd, kRecord, kSetDeadline, kSetRemote, kAgain, kMemory, kRecording, kTrust, kVerify, kPlayer };

template <typename T = int32_t>
T read() {
  T value{};
  std::cin.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <typename Values = std::string>
Values read_all() {
  Values values(read(), 0);
  std::cin.read(reinterpret_cast<char*>(values.data()), values.size() * sizeof values[0]);
  return values;
}

struct Tick {
  std::vector<std::vector<float>> numbers;
  std::vector<Mask> flags;
  std::vector<State> states;
};

int main() {
  std::ios::sync_with_stdio(false);
  Runtime runtime;
  Player player{"ana", "Easy"};
  std::vector<int> npcs{0}, actions;
  std::vector<Tick> ticks;
  runtime.telemetry = [](const std::string& line) { std::cout << "fought " << line << '\n'; };
  for (int call; call = read(), std::cin;) {
    if (call == kLoad || call == kFollow) {
      const Files files = folder(read_all());
      const std::string refusal = call == kLoad ? runtime.load(files) : runtime.follow(files, read_all());
      std::cout << (refusal.empty() ? "has " + runtime.id() : "refused " + refusal) << '\n';
    } else if (call == kBegin) {
      const Player* against = read() ? &player : nullptr;
      const float level = read<float>();
      npcs.push_back(runtime.begin(against, level, read()));
    } else if (call == kDecide) {
      Tick& tick = ticks.emplace_back();
      for (int left = read(); left > 0; --left) {
        tick.states.push_back({npcs[read()], tick.numbers.emplace_back(read_all<std::vector<float>>()),
                               tick.numbers.emplace_back(read_all<std::vector<float>>()),
                               tick.flags.emplace_back(read_all<Mask>())});
      }
      actions.resize(std::max(actions.size(), tick.states.size()));
      runtime.decide(tick.states.data(), tick.states.size(), actions.data());
      std::cout << "chose";
      for (size_t at = 0; at < tick.states.size(); ++at) std::cout << ' ' << actions[at];
      std::cout << '\n';
    } else if (call == kEnd) {
      const int npc = npcs[read()];
      runtime.end(npc, {static_cast<Outcome>(read()), read<float>(), read_all()});
    } else if (call == kRecord) {
      runtime.record(player, read());
      char line[40];
      std::snprintf(line, sizeof line, "skill %.5f\n", player.skill);
      std::cout << line;
    } else if (call == kSetDeadline) {
      runtime.deadline_ms = read<float>();
    } else if (call == kSetRemote) {
      const std::string answer = read_all();
      const std::chrono::milliseconds delay(read());
      runtime.remote.deadline_ms = read<float>();
      runtime.remote.transport = [=](const std::string& request, double, std::string& reply) {
        std::cout << "asked " << request << '\n';
        std::this_thread::sleep_for(delay);
        return !(reply = answer).empty();
      };
    } else if (call == kAgain) {
      for (int left = read(); left > 0; --left) {
        const Tick& tick = ticks[ticks.size() - 1 - (left - 1) % ticks.size()];
        const auto began = Clock::now();
        runtime.decide(tick.states.data(), tick.states.size(), actions.data());
        const double taken = milliseconds_since(began);
        std::cout << "took " << taken << '\n';
      }
    } else if (call == kMemory) {
      std::string status;
      folder("/proc/self")("status", status);
      std::cout << "holds " << std::stol(status.substr(status.find("VmRSS:") + 6)) << '\n';
    } else if (call == kRecording) {
      runtime.recording = [](const std::string& line) { std::cout << "recorded " << line << '\n'; };
    } else if (call == kTrust) {
      runtime.trusted_key = read_all();
      runtime.any_signer = read();
    } else if (call == kVerify) {
      const std::string key = read_all(), signature = read_all(), message = read_all();
      std::cout << (is_signed(key, signature, message) ? "valid\n" : "invalid\n");
    } else if (call == kPlayer) {
      player.id = read_all();
    }
  }
}
