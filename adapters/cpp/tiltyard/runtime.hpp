// Runs a bundle's monsters in a game. C++17, with no exception or RTTI: include this file, and link
// to OpenSSL's libcrypto. docs/engines.md has the manual. One thread at a time may call a Runtime.
#pragma once

#include <memory>
#include <tuple>

#include "monster.hpp"
#include "recording.hpp"

namespace tiltyard::runtime {

class Runtime {
 public:
  std::string trusted_key;  // as `tiltyard bundle check` prints it
  bool any_signer = false;  // With no key, `load` takes anybody's bundle. `follow` never does.
  double deadline_ms = 0;   // This limits a whole call of `decide`. 0 means no limit.
  Remote remote;
  std::function<void(const std::string& line)> telemetry;
  std::function<void(const std::string& line)> recording;  // a line for each decision, for the studio

  // Loads a bundle, under which running fights go on. If it is refused, returns the reason.
  std::string load(const Files& files) {
    if (normalised(trusted_key).empty() && !any_signer) {
      return "Loading a bundle needs a trusted key: " + key_form() + ". To take a bundle from anybody, allow any signer.";
    }
    return load(files, {}, "");
  }

  // Loads the bundle that a release gives this player, unless that is the one loaded.
  std::string follow(const Files& channel, const std::string& player) {
    const std::string key = normalised(trusted_key);
    if (key.empty()) return "Following a release needs a trusted key: " + key_form() + ".";
    if (!is_player_id(player)) {
      return "Following a release needs the player's own id. All players with the id '" + player + "' would get the same bundle.";
    }
    std::string written;
    const Arm arm = channel("release.json", written) ? Arm::of(Json::parse(written), player) : Arm{};
    if (arm.bundle.empty()) return "release.json is damaged or missing.";
    if (arm.bundle == id() && signer_ == key) return label_ = arm.label, follower_ = player, "";
    const auto below = [&](const std::string& name, std::string& bytes) {
      return channel("bundles/" + arm.bundle + "/" + name, bytes);
    };
    return load(below, arm, player);
  }

  std::string id() const { return monster_ ? monster_->id : ""; }
  // Returns the names of the features and actions, or null until a bundle is loaded.
  const Layout* layout() const { return monster_ ? &monster_->layout : nullptr; }
  int64_t fallbacks(Cause cause) const { return causes_[cause]; }
  bool is_fighting(int number) const {
    const int row = number % kRows;
    return 0 < row && row < size_of(npcs_) && npcs_[row].number == number;
  }

  // Adds an NPC, and returns its number, or 0 with no bundle. It fights at `level`, from 0 to 1, or
  // else at the level that suits the player, or else at its best.
  int begin(const Player* player = nullptr, std::optional<float> level = std::nullopt, bool is_remote = false) {
    if (!monster_) return 0;
    if (free_.empty()) free_.push_back(size_of(npcs_)), npcs_.emplace_back();
    Npc& npc = npcs_[free_.back()] = monster_->newborn(serial_);
    npc.number = serial_ % kBirths * kRows + free_.back();
    free_.pop_back();
    serial_ = (serial_ + 1) % (1 << 30);
    npc.is_remote = is_remote;
    npc.tally.release = label_;
    const std::string& known = player && is_player_id(player->id) ? player->id : follower_;
    if (!known.empty()) npc.tally.player = to_hex(sha256(known)).substr(0, 16);
    if (player) npc.temper.level = monster_->difficulty.level(*player);
    if (level && is_finite(*level)) npc.temper.level = static_cast<int>(std::clamp<double>(*level, 0, 1) * kFull + 0.5);
    return npc.number;
  }

  // Decides one tick. Each action is legal, or kNoAction where none is. It allocates nothing
  // unless one of them is remote, or it is recording.
  void decide(const State* states, size_t count, int* actions) {
    const Clock::time_point began = Clock::now();
    if (monster_) monster_->waited_ms = 0;
    for (size_t at = 0; at < count; ++at) {
      const bool is_late = monster_ && deadline_ms > 0 && milliseconds_since(began) - monster_->waited_ms > deadline_ms;
      Cause cause = kMissing;
      actions[at] = monster_ ? monster_->decide(find(states[at].npc), states[at], is_late, remote, cause) : kNoAction;
      ++causes_[cause];
    }
    const double taken = milliseconds_since(began);
    for (size_t at = 0; at < count; ++at) {
      if (Npc* npc = find(states[at].npc)) {
        npc->tally.total_ms += taken;
        npc->tally.most_ms = std::max(npc->tally.most_ms, taken);
      }
    }
    // This comes last, so that a slow sink makes no NPC miss the deadline.
    for (size_t at = 0; recording && at < count; ++at) write_tick(states[at], actions[at]);
  }

  int decide(const State& state) {
    int action = kNoAction;
    decide(&state, 1, &action);
    return action;
  }

  void end(int number, const Ending& ending) {
    Npc* npc = find(number);
    if (!npc) return;
    npc->number = 0;
    free_.push_back(number % kRows);
    const double level = 1.0 * npc->temper.level / kFull;
    const int64_t serial = npc->tally.serial;  // A sink may begin another NPC in this row.
    if (telemetry) telemetry(monster_->scribe.line(monster_->layout, id(), level, npc->tally, ending));
    if (recording) recording(Recording::ending(serial, ending.outcome));
  }

  // Updates a player's skill. Call it once for each fight, however many NPCs were in it.
  void record(Player& player, bool won) const {
    if (monster_) monster_->difficulty.record(player, won);
  }

 private:
  // An NPC's number holds its row and a generation, so that a reused row gets a new number.
  static constexpr int kRows = 1 << 20, kBirths = 1 << 11;

  static std::string key_form() { return "the 64 hex digits that `tiltyard bundle check` prints"; }

  Npc* find(int number) { return is_fighting(number) ? &npcs_[number % kRows] : nullptr; }

  void write_tick(const State& state, int action) {
    const Npc* npc = find(state.npc);
    if (!npc || action == kNoAction) return;
    const double level = 1.0 * npc->temper.level / kFull;
    recording(Recording::tick(monster_->layout, id(), npc->tally.serial, level, state, action));
  }

  std::string load(const Files& files, const Arm& arm, const std::string& follower) {
    const std::string key = normalised(trusted_key);
    if (!key.empty() && !is_key_name(key)) return "The trusted key is not " + key_form() + ".";
    Bundle bundle;
    auto monster = std::make_unique<Monster>();
    if (std::string refusal = bundle.read(files, key); !refusal.empty()) return refusal;
    if (!arm.bundle.empty() && arm.bundle != bundle.id) return "It is not the bundle that was released.";
    if (!monster->read(bundle)) return "Its tables do not fit together.";
    const auto shape = [](const Layout& one) { return std::tie(one.id, one.own, one.entity, one.names, one.nodes, one.node_count); };
    if (free_.size() + 1 < npcs_.size() && shape(monster->layout) != shape(monster_->layout)) {
      return "It has other features or actions. End every fight first.";
    }
    for (Npc& npc : npcs_) {
      npc.thought = monster->newborn(0).thought;
      npc.temper.wait = 0;        // Its last output came from the old network.
      npc.tally.release.clear();  // A fight under two bundles is evidence of neither.
    }
    monster_ = std::move(monster);
    signer_ = bundle.signer;
    label_ = arm.label;
    follower_ = follower;
    return "";
  }

  std::unique_ptr<Monster> monster_;
  std::vector<Npc> npcs_ = std::vector<Npc>(1);  // No NPC has row 0.
  std::vector<int> free_;
  std::string signer_, label_;
  std::string follower_;  // the player for whom a release is followed
  int64_t causes_[kCauses] = {};
  int serial_ = 0;
};

}  // namespace tiltyard::runtime
