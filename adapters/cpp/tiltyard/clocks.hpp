// One NPC's past, and which levels of its action are due to be chosen again.
#pragma once

#include "layout.hpp"

namespace tiltyard::runtime {

class Clocks {
 public:
  // An NPC's first holds are cut short by its `serial`, which staggers a crowd's choices.
  explicit Clocks(int serial = 0) : serial_(serial) {}

  void recall(const Layout& layout, float* features) const {
    for (int age = 0; age < count_; ++age) {
      int run = 1;  // Most actions repeat the last one.
      for (; age + 1 < count_ && recent_[age + 1] == recent_[age]; ++age) ++run;
      for (int name : layout.paths[recent_[age]]) {
        float& share = features[layout.recent_at + name];
        // Doubles round to the same floats as in training, however the compiler divides.
        share = static_cast<float>((static_cast<int>(share * kRemembered + 0.5f) + run) * (1.0 / kRemembered));
        if (age + 1 == run) features[layout.last_at + name] = 1;
      }
    }
    for (int level = 0; level < layout.levels(); ++level) {
      features[layout.clocks_at + level] = static_cast<float>(ticks_left_[level] * (layout.tick_ms / 1e3));
    }
  }

  // Narrows the mask so that held levels stay as they are, and returns how many are held.
  int hold(const Layout& layout, Mask& mask) const {
    for (int level = layout.levels() - 1; level >= 0; --level) {
      const int *nodes = layout.nodes[level].data(), held = nodes[recent_[0]];
      if (ticks_left_[level] && narrow(mask, [=](int action) { return nodes[action] == held; })) {
        return level + 1;
      }
    }
    return 0;
  }

  void tick(const Layout& layout, int action, int kept) {
    for (int level = 0; level < layout.levels(); ++level) {
      const int hold = layout.holds[layout.nodes[level][action]];
      const int left = level < kept ? ticks_left_[level] : hold - (count_ ? 0 : serial_ % hold);
      ticks_left_[level] = std::max(left - 1, 0);
    }
    std::copy_backward(recent_, recent_ + kRemembered - 1, recent_ + kRemembered);
    recent_[0] = action;
    count_ = std::min(count_ + 1, kRemembered);
  }

 private:
  int recent_[kRemembered] = {}, ticks_left_[2] = {}, count_ = 0, serial_;
};

}  // namespace tiltyard::runtime
