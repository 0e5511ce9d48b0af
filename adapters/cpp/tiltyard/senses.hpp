// A raw state as the features that the network trained on.
#pragma once

#include "layout.hpp"

namespace tiltyard::runtime {

template <typename T>
struct Span {
  const T* data = nullptr;
  size_t size = 0;

  Span() = default;
  Span(const T* first, size_t count) : data(first), size(count) {}
  Span(const std::vector<T>& values) : data(values.data()), size(values.size()) {}
};

// What one NPC knows, in the declaration's order and the game's own units.
struct State {
  int npc = 0;
  Span<float> own;       // the features of `self`, then those of `world`
  Span<float> entities;  // one entity's features after another's
  Span<uint8_t> legal;   // a flag for each action, or none where all are legal

  bool fits(size_t own_width, size_t entity_width) const {
    return own.size == own_width && (entity_width ? entities.size % entity_width : entities.size) == 0;
  }
};

// Says why the policy did not act. For kRemote the local one did, and otherwise the script.
enum Cause { kNone, kMissing, kNan, kFar, kDeadline, kInvalid, kRemote, kCauses };

class Senses {
 public:
  bool read(const Json& monster, const Layout& layout) {
    own_ = size_of(layout.own);
    entity_ = size_of(layout.entity);
    distance_ = monster["distance"].whole();
    bool is_sound = 0 <= distance_ && distance_ < std::max(entity_, 1);
    for (int end = 0; end < 2; ++end) {
      ranges_[end] = monster["ranges"].at(end).numbers<float>();
      bounds_[end] = monster["bounds"].at(end).numbers<float>();
      is_sound &= size_of(ranges_[end]) == own_ + entity_ && size_of(bounds_[end]) == own_ + entity_;
    }
    return is_sound;
  }

  // `features` are all 0, and stay so for kMissing and kNan.
  Cause sense(const State& state, float* features) const {
    if (!state.fits(own_, entity_)) return kMissing;
    const size_t count = entity_ ? state.entities.size / entity_ : 0;
    if (!are_finite(state.own) || !are_finite(state.entities)) return kNan;
    const float* nearest[kSlots + 1];
    int kept = 0;
    for (size_t number = 0; number < count; ++number) {
      const float* entity = state.entities.data + number * entity_;
      int place = kept;
      for (; place && is_nearer(entity, nearest[place - 1]); --place) nearest[place] = nearest[place - 1];
      nearest[place] = entity;
      kept = std::min(kept + 1, kSlots);
    }
    bool is_far = copy_within(state.own.data, 0, own_, features + kSlots * (1 + entity_));
    for (int slot = 0; slot < kept; ++slot) {
      features[slot * (1 + entity_)] = 1;
      is_far |= copy_within(nearest[slot], own_, entity_, features + slot * (1 + entity_) + 1);
    }
    return is_far ? kFar : kNone;
  }

 private:
  static bool are_finite(Span<float> values) {
    int others = 0;
    for (size_t at = 0; at < values.size; ++at) others |= !is_finite(values.data[at]);
    return !others;
  }

  // The other features break a tie, so that the game's order of entities never matters.
  bool is_nearer(const float* one, const float* other) const {
    if (one[distance_] != other[distance_]) return one[distance_] < other[distance_];
    return std::lexicographical_compare(one, one + entity_, other, other + entity_);
  }

  // Returns whether any value lies far from all that training saw.
  bool copy_within(const float* values, int first, int count, float* into) const {
    const float *low = ranges_[0].data() + first, *high = ranges_[1].data() + first;
    const float *least = bounds_[0].data() + first, *most = bounds_[1].data() + first;
    int outside = 0;
    for (int at = 0; at < count; ++at) outside |= (values[at] < least[at]) | (values[at] > most[at]);
    for (int at = 0; at < count; ++at) {
      const float value = values[at], lowest = low[at], highest = high[at];
      const float raised = value < lowest ? lowest : value;
      into[at] = raised > highest ? highest : raised;
    }
    return outside != 0;
  }

  int own_ = 0, entity_ = 0, distance_ = 0;
  std::vector<float> ranges_[2], bounds_[2];
};

}  // namespace tiltyard::runtime
