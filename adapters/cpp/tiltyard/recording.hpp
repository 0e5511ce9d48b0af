// A fight as lines of JSON, from which the studio works out every decision again.
#pragma once

#include "telemetry.hpp"

namespace tiltyard::runtime {

class Recording {
 public:
  // A state that could not be read has no `own`.
  static std::string tick(const Layout& layout, const std::string& bundle, int64_t serial, double level,
                          const State& state, int action) {
    const bool fits = state.fits(layout.own.size(), layout.entity.size());
    std::string legal;
    for (size_t at = 0; at < layout.actions.size(); ++at) {
      legal += at ? ", " : "";
      legal += !state.legal.size || state.legal.data[at] ? '1' : '0';
    }
    return begun(serial)
        .add("bundle", json_text(bundle))
        .add("level", json_number(level))
        .add("own", fits ? numbers(state.own) : "[]")
        .add("entities", fits ? numbers(state.entities) : "[]")
        .add("legal", "[" + legal + "]")
        .add("action", std::to_string(action))
        .written();
  }

  static std::string ending(int64_t serial, Outcome outcome) {
    return begun(serial).add("outcome", json_text(name_of(outcome))).written();
  }

 private:
  static JsonObject begun(int64_t serial) { return JsonObject().add("recording", "1").add("fight", std::to_string(serial)); }

  // Nine digits give any float back.
  static std::string numbers(Span<float> values) {
    std::string text;
    for (size_t at = 0; at < values.size; ++at) {
      text += at ? ", " : "";
      text += is_finite(values.data[at]) ? json_number(values.data[at], 9) : "null";
    }
    return "[" + text + "]";
  }
};

}  // namespace tiltyard::runtime
