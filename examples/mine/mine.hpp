// The game that game.yaml declares. The troll wins by clubbing every goblin before the gold is gone.
#pragma once

#include <algorithm>
#include <cmath>

#include "tiltyard_game.hpp"

namespace mine {

enum Side { kTroll, kGoblins };
enum TrollAction { kWest, kEast, kClub, kStomp, kPoise, kHome, kRest };
enum GoblinAction { kRun, kWait };
constexpr float kEnd = 10, kTick = 0.1f, kStride = 0.4f;
constexpr float kClubReach = 1.2f, kClubCost = 20, kStompReach = 3, kStompCost = 70;

struct Goblin {
  float position, home;
  int arrives;  // the tick
  bool carrying, gone;
};

// Plain data, so that saving it is a copy.
struct State {
  Goblin goblins[20];
  int count, tick, gold, lying;  // gold that has not left the mine, and that nobody carries
  float troll, stamina, haste;
  float west, east;  // where the shaft ends
};

class Mine : public tiltyard::Fight {
 public:
  void reset(uint32_t seed, const tiltyard::Settings& settings) override {
    const auto roll = [&seed](int sides) {
      seed = (seed ^ seed >> 15) * 2246822519u + 1013904223u;
      return static_cast<int>((seed >> 16) % sides);
    };
    const auto length = [&settings](const char* end) { return settings.count(end) ? settings.at(end) : kEnd; };
    const int count = static_cast<int>(settings.at("goblins"));
    s_ = {{}, count, 0, 3, 3, 0, 100, settings.at("haste"), -length("west"), length("east")};
    for (int place = 0, tick = 0; place < s_.count; ++place, tick += 4 + roll(20)) {
      const float home = roll(2) ? s_.east : s_.west;
      s_.goblins[place] = {home, home, tick, false, false};
    }
  }

  tiltyard::View look(int side) const override {
    tiltyard::View view;
    if (side == kTroll) view.own = {s_.troll, s_.stamina};
    view.own.insert(view.own.end(), {static_cast<float>(s_.gold), static_cast<float>(left())});
    for (const Goblin& goblin : s_.goblins) {
      const float offset = goblin.position - s_.troll;
      if (is_here(goblin)) view.entities.push_back({std::abs(offset), offset, 1.f * goblin.carrying});
    }
    view.legal.assign(side == kTroll ? kRest + 1 : kWait + 1, true);
    if (side == kTroll) {
      view.legal[kClub] = s_.stamina >= kClubCost;
      view.legal[kStomp] = s_.stamina >= kStompCost;
    }
    return view;
  }

  void step(std::vector<int>& actions, std::vector<float>& rewards) override {
    // The troll's script stands over the gold and flails.
    if (actions[kTroll] == tiltyard::kScript) actions[kTroll] = s_.stamina < kClubCost ? kHome : kClub;
    if (actions[kGoblins] == tiltyard::kScript) actions[kGoblins] = kRun;
    const int gold = s_.gold, clubbed = move_troll(actions[kTroll]);
    for (Goblin& goblin : s_.goblins) {
      if (is_here(goblin) && actions[kGoblins] == kRun) run(goblin);
    }
    ++s_.tick;
    rewards[kTroll] = 0.1f * clubbed - 0.3f * (gold - s_.gold);
    rewards[kGoblins] = -rewards[kTroll];
  }

  int outcome() const override {
    if (s_.gold == 0) return kGoblins;
    return left() == 0 ? int{kTroll} : tiltyard::kPlaying;
  }

  std::string save() const override { return {reinterpret_cast<const char*>(&s_), sizeof s_}; }

  void restore(const std::string& saved) override {
    if (saved.size() != sizeof s_) throw std::runtime_error("that is no save of this game");
    std::memcpy(&s_, saved.data(), sizeof s_);
  }

  bool edit(int side, int entity, const std::string& feature, float value) override {
    if (side != kTroll || !std::isfinite(value)) return false;
    Goblin* goblin = seen_at(entity);
    if (feature == "self.position") {
      s_.troll = in_shaft(value);
    } else if (feature == "self.stamina") {
      s_.stamina = std::clamp(value, 0.f, 100.f);
    } else if (feature == "world.gold") {
      const int gold = std::lround(std::clamp(value, 0.f, 3.f)), carried = s_.gold - s_.lying;
      if (gold < carried) return false;
      s_.gold = gold;
      s_.lying = gold - carried;
    } else if (goblin && feature == "entity.offset") {
      goblin->position = in_shaft(s_.troll + value);
    } else if (goblin && feature == "entity.carrying") {
      const bool carrying = value >= 0.5f;
      const int lying = s_.lying + goblin->carrying - carrying;  // it comes from the pile, or goes back
      if (lying < 0) return false;
      goblin->carrying = carrying;
      s_.lying = lying;
    } else {
      return false;
    }
    return true;
  }

 private:
  float in_shaft(float position) const { return std::clamp(position, s_.west, s_.east); }

  // By its place among those that `look` gives.
  Goblin* seen_at(int place) {
    for (Goblin& goblin : s_.goblins) {
      if (is_here(goblin) && place-- == 0) return &goblin;
    }
    return nullptr;
  }

  bool is_here(const Goblin& goblin) const {
    return &goblin < s_.goblins + s_.count && !goblin.gone && goblin.arrives <= s_.tick;
  }

  int left() const {
    return std::count_if(s_.goblins, s_.goblins + s_.count, [](auto& one) { return !one.gone; });
  }

  // Returns how many goblins it has hit.
  int move_troll(int action) {
    s_.stamina = std::min(s_.stamina + (action == kRest ? 3.f : 1.f), 100.f);
    if (action == kWest || action == kEast) {
      s_.troll = in_shaft(s_.troll + (action == kEast ? kStride : -kStride));
    } else if (action == kHome) {
      s_.troll -= std::clamp(s_.troll, -kStride, kStride);
    }
    if (action != kClub && action != kStomp) return 0;
    s_.stamina = std::max(s_.stamina - (action == kClub ? kClubCost : kStompCost), 0.f);
    int hit = 0;
    for (Goblin& goblin : s_.goblins) {
      const float reach = action == kClub ? kClubReach : kStompReach;
      if (is_here(goblin) && std::abs(goblin.position - s_.troll) < reach) {
        goblin.gone = true;
        s_.lying += goblin.carrying;
        ++hit;
      }
    }
    return hit;
  }

  void run(Goblin& goblin) {
    const float stride = s_.haste * kTick, goal = goblin.carrying ? goblin.home : 0;
    goblin.position += std::clamp(goal - goblin.position, -stride, stride);
    if (std::abs(goal - goblin.position) > 1e-3f) return;
    if (goblin.carrying) {
      goblin.gone = true;
      --s_.gold;
    } else if (s_.lying > 0) {
      goblin.carrying = true;
      --s_.lying;
    }
  }

  State s_{};
};

}  // namespace mine
