// The trained network: attention over the entities, some dense layers, and a choice at each level.
#pragma once

#include "dense.hpp"

namespace tiltyard::runtime {

// A thought is the last layer's input. Few logits are ever looked at, so each is made when it is.
class Network {
 public:
  bool read(const Json& monster, const Layout& layout, const std::string& weights) {
    is_relu_ = monster["activation"].text == "relu";
    most_logit_ = static_cast<float>(monster["most_logit"].number);
    hidden_.resize(std::clamp(monster["layers"].whole(), 1, 65) - 1);
    if (!entity_.read(weights, "entity", false) || !own_.read(weights, "own", false) ||
        !attention_.read(weights, "attention", true) ||
        !last_.read(weights, "layer" + std::to_string(hidden_.size()), true)) {
      return false;
    }
    const int edge = own_.outputs;
    int width = own_.inputs + edge, widest = width;
    for (size_t number = 0; number < hidden_.size(); ++number) {
      Layer& layer = hidden_[number];
      if (!layer.read(weights, "layer" + std::to_string(number), false) || layer.inputs != width) return false;
      widest = std::max(widest, width = layer.outputs);
    }
    for (auto* buffer : {&values_, &next_}) buffer->resize(padded(widest));
    edges_.resize((kSlots + 1) * padded(edge));
    scores_.resize(layout.actions.size());
    open_.resize(layout.actions.size());
    return width == last_.inputs && last_.outputs == layout.node_count && entity_.inputs == layout.width &&
           entity_.outputs == edge && own_.inputs == layout.scores_at - layout.own_at &&
           attention_.inputs == edge && edge % (attention_.outputs * 8) == 0;
  }

  int thought_size() const { return padded(last_.inputs); }

  void think(const Layout& layout, const float* features, float* thought) {
#ifdef TILTYARD_WIDE
    static const bool is_wide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (is_wide) return think_wide(layout, features, thought);
#endif
    think_in<4>(layout, features, thought);
  }

  // Chooses the likeliest node at each level. A node gains the best rule score below it.
  int choose(const Layout& layout, const float* thought, const float* features, const Mask& mask) {
    int *first = open_.data(), *end = first, chosen = -1;
    for (int action = 0, count = size_of(mask); action < count; ++action) {
      *end = action;
      end += mask[action];
    }
    for (const int* action = first; action < end; ++action) {
      float score = 0;
      for (int name : layout.paths[*action]) score += features[layout.scores_at + name];
      scores_[*action] = score;
    }
    for (const std::vector<int>& nodes : layout.nodes) {
      if (first == end) return -1;
      if (nodes[*first] == nodes[end[-1]] && &nodes != &layout.nodes.back()) continue;
      float best = 0, logit = 0;
      for (const int* action = first; action < end; ++action) {
        if (action == first || nodes[*action] != nodes[action[-1]]) logit = bounded(last_.output<4>(nodes[*action], thought));
        if (!is_finite(logit)) return -1;
        if (action == first || logit + scores_[*action] > best) best = logit + scores_[chosen = *action];
      }
      while (nodes[*first] != nodes[chosen]) ++first;  // A node's paths lie together.
      while (nodes[end[-1]] != nodes[chosen]) --end;
    }
    return chosen;
  }

 private:
  float bounded(float raw) const { return raw / std::sqrt(1 + raw / most_logit_ * (raw / most_logit_)); }

#ifdef TILTYARD_WIDE
  TILTYARD_WIDE void think_wide(const Layout& layout, const float* features, float* thought) {
    think_in<8>(layout, features, thought);
  }
#endif

  template <int kLanes>
  TILTYARD_INLINE void think_in(const Layout& layout, const float* features, float* thought) {
    std::copy_n(features + layout.own_at, own_.inputs, values_.data());
    pool<kLanes>(layout, features, values_.data() + own_.inputs);
    for (Layer& layer : hidden_) {
      layer.apply<kLanes>(values_.data(), next_.data(), is_relu_);
      values_.swap(next_);
      for (int at = 0; !is_relu_ && at < layer.outputs; ++at) values_[at] = std::tanh(values_[at]);
    }
    std::copy_n(values_.data(), last_.inputs, thought);
  }

  template <int kLanes>
  TILTYARD_INLINE void pool(const Layout& layout, const float* features, float* pooled) {
    const int edge = padded(own_.outputs), width = own_.outputs / attention_.outputs;
    float *edges = edges_.data(), *own = edges + kSlots * edge;
    int count = 0;
    if (features[0] > 0) own_.apply<kLanes>(features + layout.own_at, own, false);
    for (; count < kSlots && features[count * layout.width] > 0; ++count) {
      entity_.apply<kLanes>(features + count * layout.width, edges + count * edge, true, own);
    }
    for (int head = 0; head < attention_.outputs; ++head) {
      float shares[kSlots], most = 0;  // The NPC's edge to itself scores 0, and carries nothing.
      for (int slot = 0; slot < count; ++slot) {
        most = std::max(most, shares[slot] = attention_.output<kLanes>(head, edges + slot * edge));
      }
      float total = std::exp(-most);
      for (int slot = 0; slot < count; ++slot) total += shares[slot] = std::exp(shares[slot] - most);
      for (int slot = 0; slot < count; ++slot) shares[slot] /= total;
      for (int at = head * width; at < (head + 1) * width; at += kLanes) {
        Lanes<kLanes> sum{}, values;
        for (int slot = 0; slot < count; ++slot) sum.add(shares[slot], values.load(edges + slot * edge + at));
        sum.store(pooled + at);
      }
    }
  }

  Layer entity_, own_, attention_, last_;
  std::vector<Layer> hidden_;
  std::vector<float> values_, next_, edges_, scores_;
  std::vector<int> open_;
  bool is_relu_ = true;
  float most_logit_ = 1;
};

}  // namespace tiltyard::runtime
