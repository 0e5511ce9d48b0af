// A player's skill, the level that suits it, and what a lower level does to a monster.
#pragma once

#include <cctype>

#include "rules.hpp"

namespace tiltyard::runtime {

constexpr int kFull = 1000;  // Levels are whole thousandths, so that every runtime agrees.

// A player's skill, which the game should save.
struct Player {
  std::string id, setting = "normal";
  double skill = 0;
  int fights = 0;
  double target = 0;  // the share of fights to win. Above 0, it takes the place of the setting.
};

struct Temper {
  int level = kFull, wait = 0, wheel = 0;
};

class Difficulty {
 public:
  bool read(const Json& monster, const Layout& layout) {
    const Json& own = monster["difficulty"];
    targets_ = own["targets"];
    strengths_ = own["strengths"].numbers<double>();
    slowest_ = own["slowest_ticks"].whole();
    turn_ = own["turn"].whole();
    return read_flags(own["aggressive"], layout, aggressive_) && read_flags(own["risky"], layout, risky_) &&
           strengths_.size() > 1 && are_below({slowest_, turn_}, 1000000);
  }

  int level(const Player& player) const {
    const double wanted = skill(player) - odds(player);
    if (wanted <= strengths_.front()) return 0;
    for (int at = 1; at < size_of(strengths_); ++at) {
      if (wanted >= strengths_[at]) continue;
      const double place = at - (strengths_[at] - wanted) / (strengths_[at] - strengths_[at - 1]);
      return static_cast<int>(place * kFull / (size_of(strengths_) - 1) + 0.5);
    }
    return kFull;
  }

  void record(Player& player, bool won) const {
    const double place = 1.0 * level(player) * (size_of(strengths_) - 1) / kFull;
    const int at = std::min(static_cast<int>(place), size_of(strengths_) - 2);
    const double strength = strengths_[at] + (place - at) * (strengths_[at + 1] - strengths_[at]);
    const double expected = (1 + std::tanh((skill(player) - strength) / 2)) / 2;
    const double step = std::max(kLeastStep, kFirstStep * kSettling / (kSettling + std::max(player.fights, 0)));
    const double moved = skill(player) + step * (won - expected), aim = odds(player);
    player.skill = std::min(std::max(moved, strengths_.front() + aim - kSlack), strengths_.back() + aim + kSlack);
    ++player.fights;
  }

  // Masks aggressive actions on some ticks, and risky ones on more, as the level falls.
  void hold_back(Temper& temper, Mask& allowed) const {
    const bool is_calm = temper.wheel >= temper.level;
    if (temper.wheel >= temper.level * temper.level / kFull) {
      narrow(allowed, [&](int action) { return !(risky_[action] || (is_calm && aggressive_[action])); });
    }
    temper.wheel = (temper.wheel + turn_) % kFull;
  }

  // Says whether the network runs on this tick. If not, the NPC reuses its last output.
  bool reacts(Temper& temper) const {
    const int rate = kFull * kFull / (kFull + (kFull - temper.level) * slowest_);
    const int wait = temper.wait ? temper.wait - rate : 0;
    temper.wait = wait <= 0 ? wait + kFull : wait;
    return wait <= 0;
  }

 private:
  static constexpr double kFirstStep = 1.2, kLeastStep = 0.25, kSettling = 8, kSlack = 1;

  static double skill(const Player& player) { return is_finite(static_cast<float>(player.skill)) ? player.skill : 0; }

  // An unknown setting means that the player should win half of the fights.
  double odds(const Player& player) const {
    std::string setting = player.setting;
    for (char& letter : setting) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
    const double given = player.target > 0 ? player.target : targets_[setting].number;
    const double share = given > 0 ? std::clamp(given, 0.01, 0.99) : 0.5;
    return std::log(share / (1 - share));
  }

  Json targets_;
  std::vector<double> strengths_;
  Mask aggressive_, risky_;
  int slowest_ = 0, turn_ = 1;
};

}  // namespace tiltyard::runtime
