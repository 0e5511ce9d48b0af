// The mine as it ships, with no Python: its troll is whichever bundle a release gives the player.
//
//   make play
//   echo robin | ./play KEY registry/releases/troll telemetry/fights.jsonl
//
// KEY is the public key that `tiltyard bundle check` prints. A real game has it built in.
// Each line of its input is a player, who then raids the mine once. A fourth argument names a file
// to which every decision is appended, for the studio.
#include <iostream>
#include <random>

#include "mine.hpp"
#include "tiltyard/runtime.hpp"

namespace rt = tiltyard::runtime;

rt::Outcome fight(rt::Runtime& runtime, int troll, uint32_t seed) {
  mine::Mine game;
  game.reset(seed, {{"goblins", 8.f + seed % 7}, {"haste", 2.5f}});
  for (int tick = 0; tick < 400 && game.outcome() == tiltyard::kPlaying; ++tick) {
    const tiltyard::View view = game.look(mine::kTroll);
    const std::vector<uint8_t> legal(view.legal.begin(), view.legal.end());
    std::vector<float> goblins, rewards(2);
    for (const auto& goblin : view.entities) goblins.insert(goblins.end(), goblin.begin(), goblin.end());
    std::vector<int> actions = {runtime.decide({troll, view.own, goblins, legal}), tiltyard::kScript};
    game.step(actions, rewards);
  }
  if (game.outcome() == tiltyard::kPlaying) return rt::Outcome::kDraw;
  return game.outcome() == mine::kTroll ? rt::Outcome::kWon : rt::Outcome::kLost;
}

int main(int count, char** arguments) {
  std::ofstream telemetry(count == 4 || count == 5 ? arguments[3] : "", std::ios::app), recording;
  if (count == 5) recording.open(arguments[4], std::ios::app);
  if (!telemetry || !recording) {
    return std::cerr << "Usage: play KEY CHANNEL TELEMETRY_FILE [RECORDING_FILE], in folders that exist\n", 2;
  }
  rt::Runtime runtime;
  runtime.trusted_key = arguments[1];
  runtime.telemetry = [&telemetry](const std::string& line) { telemetry << line << std::endl; };
  if (recording.is_open()) {  // flushed by line, since a viewer follows it live
    runtime.recording = [&recording](const std::string& line) { recording << line << std::endl; };
  }
  std::map<std::string, rt::Player> players;
  std::random_device dice;
  for (std::string name; std::getline(std::cin, name);) {
    // A real game would first fetch the channel's new files.
    const std::string refusal = runtime.follow(rt::folder(arguments[2]), name);
    if (!refusal.empty()) std::cerr << "The bundle is refused. " << refusal << '\n';
    if (runtime.id().empty()) return 1;
    rt::Player& player = players.try_emplace(name, rt::Player{name}).first->second;
    const int troll = runtime.begin(&player);
    const rt::Outcome outcome = fight(runtime, troll, dice());
    runtime.end(troll, {outcome});
    const bool has_gold = outcome == rt::Outcome::kLost;
    runtime.record(player, has_gold);
    std::cout << name << (has_gold ? " robs " : " is foiled by ") << runtime.id() << std::endl;
  }
}
