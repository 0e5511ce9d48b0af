// Where each feature lies, and the tree of actions.
#pragma once

#include <cstring>

#include "json.hpp"

namespace tiltyard::runtime {

constexpr int kSlots = 8, kRemembered = 10;

using Mask = std::vector<uint8_t>;  // a flag for each action

// This reads the bits, since under an engine's fast maths no comparison finds a NaN.
inline uint32_t magnitude(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits & 0x7fffffff;
}
inline bool is_finite(float value) { return static_cast<int32_t>(magnitude(value)) < 0x7f800000; }
inline bool is_nan(float value) { return magnitude(value) > 0x7f800000; }

template <typename Values>
int size_of(const Values& values) {
  return static_cast<int>(values.size());
}

inline bool are_below(const std::vector<int>& places, int end) {
  return std::all_of(places.begin(), places.end(), [end](int one) { return 0 <= one && one < end; });
}

// Narrows the mask to the wanted actions, unless that would leave none.
template <typename Wanted>
bool narrow(Mask& mask, Wanted is_wanted) {
  uint8_t* flags = mask.data();
  const int count = size_of(mask);
  uint8_t has_any = 0;
  for (int action = 0; action < count; ++action) has_any |= flags[action] & is_wanted(action);
  if (!has_any) return false;
  for (int action = 0; action < count; ++action) flags[action] &= is_wanted(action);
  return true;
}

struct Layout {
  std::string id;
  std::vector<std::string> own, entity, names, actions;
  std::vector<std::vector<int>> paths;  // each action's names
  std::vector<std::vector<int>> nodes;  // for each level, each action's node
  std::vector<int> holds;               // in ticks, for each node above the last level
  int tick_ms = 0, width = 0, node_count = 0;
  int own_at = 0, recent_at = 0, last_at = 0, clocks_at = 0, scores_at = 0, feature_count = 0;

  // Each `read` says whether all is in range, so that no later step need look.
  bool read(const Json& monster) {
    id = monster["layout"].text;
    own = monster["own"].texts();
    entity = monster["entity"].texts();
    names = monster["names"].texts();
    actions = monster["outline"]["actions"].texts();
    holds = monster["holds"].numbers<int>();
    tick_ms = monster["tick_ms"].whole();
    nodes.resize(monster["nodes"].at(0).items.size());
    node_count = size_of(holds) + size_of(actions);
    bool is_sound = !nodes.empty() && nodes.size() <= 3 && !actions.empty();
    for (size_t action = 0; action < actions.size(); ++action) {
      paths.push_back(monster["paths"].at(action).numbers<int>());
      is_sound &= !paths.back().empty() && are_below(paths.back(), size_of(names));
      for (size_t level = 0; level < nodes.size(); ++level) {
        nodes[level].push_back(monster["nodes"].at(action).at(level).whole());
      }
    }
    for (int level = 0; level < size_of(nodes); ++level) {
      is_sound &= are_below(nodes[level], level < levels() ? size_of(holds) : node_count);
    }
    width = 1 + size_of(entity);
    own_at = kSlots * width;
    recent_at = own_at + size_of(own);
    last_at = recent_at + size_of(names);
    clocks_at = last_at + size_of(names);
    scores_at = clocks_at + levels();
    feature_count = scores_at + size_of(names);
    return is_sound && std::all_of(holds.begin(), holds.end(), [](int one) { return one > 0; });
  }

  // Returns the number of levels that are held.
  int levels() const { return size_of(nodes) - 1; }
};

}  // namespace tiltyard::runtime
