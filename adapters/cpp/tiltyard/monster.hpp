// One bundle's monster: from a raw state to an action, for any NPC.
#pragma once

#include <chrono>

#include "bundle.hpp"
#include "clocks.hpp"
#include "difficulty.hpp"
#include "network.hpp"
#include "telemetry.hpp"

namespace tiltyard::runtime {

constexpr int kNoAction = -1;

using Clock = std::chrono::steady_clock;

inline double milliseconds_since(Clock::time_point then) {
  return std::chrono::duration<double, std::milli>(Clock::now() - then).count();
}

// Posts `request` to /v1/act of `tiltyard serve`. Returns false if there is no `reply` in time.
using Transport = std::function<bool(const std::string& request, double deadline_ms, std::string& reply)>;

struct Remote {
  Transport transport;
  double deadline_ms = 20;
  std::string family = "";
};

struct Npc {
  int number = 0;  // This is 0 once its fight has ended.
  bool is_remote = false;
  Clocks clocks;
  Temper temper;
  std::vector<float> thought;
  Tally tally;
};

class Monster {
 public:
  std::string id;
  Layout layout;
  Difficulty difficulty;
  Scribe scribe;
  double waited_ms = 0;  // Waits for remote bosses have a deadline of their own.

  bool read(const Bundle& bundle) {
    const Json& own = bundle.monster;
    id = bundle.id;
    script_ = own["fallback"].numbers<int>();
    if (!layout.read(own)) return false;
    features_.resize(layout.feature_count);
    for (Mask* one : {&allowed_, &mask_}) one->resize(layout.actions.size());
    return senses_.read(own, layout) && rules_.read(own, layout) && difficulty.read(own, layout) &&
           network_.read(own, layout, bundle.weights) && scribe.read(own, layout) &&
           are_below(script_, size_of(layout.actions));
  }

  Npc newborn(int serial) const {
    Npc npc{0, false, Clocks(serial), {}, std::vector<float>(network_.thought_size()), {}};
    npc.tally.serial = serial;
    npc.tally.state.resize(layout.own.size() + layout.entity.size());
    npc.tally.intents.resize(layout.names.size());
    return npc;
  }

  // With no `npc`, the script acts. Flags that do not fit leave no action, since any might be illegal.
  int decide(Npc* npc, const State& state, bool is_late, const Remote& remote, Cause& cause) {
    const bool do_flags_fit = !state.legal.size || state.legal.size == allowed_.size();
    cause = do_flags_fit ? kNone : kMissing;
    if (!do_flags_fit || !read_legal(state.legal)) return kNoAction;
    float* features = features_.data();
    std::fill(features_.begin(), features_.end(), 0.f);
    cause = npc ? senses_.sense(state, features) : kMissing;
    const bool is_blind = cause == kMissing || cause == kNan;
    if (npc) npc->clocks.recall(layout, features);
    rules_.apply(layout, features, is_blind, allowed_);
    if (!npc) return scripted();
    difficulty.hold_back(npc->temper, allowed_);

    int action = kNoAction, kept = 0;
    if (cause == kNone && difficulty.reacts(npc->temper)) {
      if (is_late) cause = kDeadline;
      if (!is_late) network_.think(layout, features, npc->thought.data());
    }
    if (cause == kNone) {
      kept = npc->clocks.hold(layout, mask_ = allowed_);
      action = network_.choose(layout, npc->thought.data(), features, mask_);
      if (!is_allowed(action)) cause = kInvalid;
    }
    if (cause != kNone) {
      action = scripted();
      kept = npc->temper.wait = 0;
    } else if (npc->is_remote && remote.transport) {
      const int theirs = ask(remote);
      if (is_allowed(theirs)) action = theirs;
      if (!is_allowed(theirs)) cause = kRemote;
    }

    npc->clocks.tick(layout, action, kept);
    Tally& tally = npc->tally;
    ++tally.ticks, ++tally.causes[cause], ++tally.intents[layout.paths[action][0]];
    if (!is_blind) tally.violations += rules_.are_broken_by(action);
    if (!is_blind) Scribe::see(layout, features, tally);
    return action;
  }

 private:
  bool read_legal(Span<uint8_t> legal) {
    uint8_t* flags = allowed_.data();
    if (!legal.size) std::fill(allowed_.begin(), allowed_.end(), uint8_t{1});
    for (size_t action = 0; action < legal.size; ++action) flags[action] = legal.data[action] != 0;
    return std::find(allowed_.begin(), allowed_.end(), 1) != allowed_.end();
  }

  bool is_allowed(int action) const { return 0 <= action && action < size_of(mask_) && mask_[action]; }

  int scripted() const {
    for (int action : script_) {
      if (allowed_[action]) return action;
    }
    return static_cast<int>(std::find(allowed_.begin(), allowed_.end(), 1) - allowed_.begin());
  }

  int ask(const Remote& remote) {
    const Clock::time_point began = Clock::now();
    const auto listed = [](const auto& values) {
      std::string text;
      for (double value : values) text += (text.empty() ? "" : ",") + json_number(value);
      return "[[" + text + "]]";
    };
    const std::string family = remote.family.empty() ? "" : ",\"family\":" + json_text(remote.family);
    const std::string request =
        "{\"observations\":" + listed(features_) + ",\"action_masks\":" + listed(mask_) + family + "}";
    std::string reply;
    const bool has_reply = remote.transport(request, remote.deadline_ms, reply);
    const double taken = milliseconds_since(began);
    waited_ms += taken;
    if (!has_reply || taken > remote.deadline_ms) return kNoAction;
    const std::vector<int> actions = Json::parse(reply)["actions"].numbers<int>();
    return actions.size() == 1 ? actions[0] : kNoAction;
  }

  Senses senses_;
  Rules rules_;
  Network network_;
  std::vector<int> script_;
  std::vector<float> features_;
  Mask allowed_, mask_;
};

}  // namespace tiltyard::runtime
