// What is counted of each fight, and the line of JSON that it becomes.
#pragma once

#include <optional>

#include "senses.hpp"

namespace tiltyard::runtime {

enum class Outcome { kWon, kDied, kLost, kDraw, kLeft };  // from the monster's side

inline const char* name_of(Outcome outcome) {
  static const char* const kNames[] = {"won", "died", "lost", "draw", "left"};
  return kNames[static_cast<int>(outcome)];
}

struct Ending {
  Outcome outcome = Outcome::kLeft;
  std::optional<float> rating = std::nullopt;  // the player's rating of this fight
  std::string broken = "";                     // an invariant of the game's own that it broke
};

struct Tally {
  std::string release, player;
  std::vector<double> state;  // the sum over readable states
  std::vector<int> intents;   // by name
  int64_t serial = 0, ticks = 0, sighted = 0, violations = 0, causes[kCauses] = {};
  double total_ms = 0, most_ms = 0;
};

class Scribe {
 public:
  bool read(const Json& monster, const Layout& layout) {
    species_ = monster["species"].text;
    names_ = layout.own;
    for (const std::string& name : layout.entity) names_.push_back("entity." + name);
    usual_ = monster["drift"]["mean"].numbers<double>();
    bool is_sound = usual_.size() == names_.size();
    for (const Json& row : monster["drift"]["whitening"].items) {
      is_sound &= whitening_.emplace_back(row.numbers<double>()).size() == names_.size();
    }
    return is_sound;
  }

  static void see(const Layout& layout, const float* features, Tally& tally) {
    const int own = size_of(layout.own);
    int count = 0;
    while (count < kSlots && features[count * layout.width] > 0) ++count;
    const auto add = [](const float* values, int size, double share, double* sums) {
      for (int at = 0; at < size; ++at) sums[at] += share * values[at];
    };
    add(features + layout.own_at, own, 1, tally.state.data());
    for (int slot = 0; slot < count; ++slot) {
      add(features + slot * layout.width + 1, layout.width - 1, 1.0 / count, tally.state.data() + own);
    }
    ++tally.sighted;
  }

  std::string line(const Layout& layout, const std::string& bundle, double level, const Tally& tally,
                   const Ending& ending) const {
    static const char* const kCauseNames[] = {"", "missing", "nan", "far", "deadline", "invalid", "remote"};
    const auto text_or_null = [](const std::string& text) { return text.empty() ? "null" : json_text(text); };
    const double ticks = static_cast<double>(tally.ticks);
    const std::string seconds = json_number(ticks * layout.tick_ms / 1000);
    const size_t intent = std::max_element(tally.intents.begin(), tally.intents.end()) - tally.intents.begin();
    std::vector<double> means = tally.state;
    JsonObject state, fallbacks, fight;
    for (size_t at = 0; tally.sighted && at < means.size(); ++at) {
      state.add(names_[at], json_number(means[at] /= static_cast<double>(tally.sighted), 5));
    }
    for (int cause = kMissing; cause < kCauses; ++cause) fallbacks.add(kCauseNames[cause], std::to_string(tally.causes[cause]));
    return fight.add("telemetry", "1")
        .add("bundle", json_text(bundle))
        .add("species", json_text(species_))
        .add("serial", std::to_string(tally.serial))
        .add("level", json_number(level))
        .add("outcome", json_text(name_of(ending.outcome)))
        .add("seconds", seconds)
        .add("time_to_kill", ending.outcome == Outcome::kWon ? seconds : "null")
        .add("intent", json_text(layout.names[intent]))
        .add("decisions", std::to_string(tally.ticks))
        .add("latency_ms", json_number(tally.total_ms / std::max(ticks, 1.0), 4))
        .add("most_latency_ms", json_number(tally.most_ms, 4))
        .add("fallbacks", fallbacks.written())
        .add("violations", std::to_string(tally.violations))
        .add("drift", tally.sighted ? json_number(drift(means), 5) : "null")
        .add("state", tally.sighted ? state.written() : "null")
        .add("release", json_text(tally.release))
        .add("player", text_or_null(tally.player))
        .add("rating", ending.rating && is_finite(*ending.rating) ? json_number(*ending.rating, 6) : "null")
        .add("broken", text_or_null(ending.broken))
        .written();
  }

 private:
  double drift(const std::vector<double>& means) const {
    double squares = 0;
    for (const std::vector<double>& row : whitening_) {
      double sum = 0;
      for (size_t at = 0; at < row.size(); ++at) sum += row[at] * (means[at] - usual_[at]);
      squares += sum * sum;
    }
    return std::sqrt(squares);
  }

  std::string species_;
  std::vector<std::string> names_;
  std::vector<double> usual_;
  std::vector<std::vector<double>> whitening_;
};

}  // namespace tiltyard::runtime
