// The trained network: attention over the entities, some dense layers, and a choice at each level.
#pragma once

#include <utility>

#include "layout.hpp"

namespace tiltyard::runtime {

// Most inputs are 0, so only the others' weights are read, into sums that stay in registers.
class Dense {
 public:
  static constexpr int kBlock = 32;  // outputs are written in whole blocks
  int inputs = 0, outputs = 0;

  bool read(const std::string& file, const std::string& name) {
    uint64_t header = 0;  // safetensors, which is little-endian as every engine's platforms are
    if (file.size() < sizeof header) return false;
    std::memcpy(&header, file.data(), sizeof header);
    if (header > file.size() - sizeof header) return false;
    const Json index = Json::parse(std::string_view(file).substr(sizeof header, header));
    const std::string_view data = std::string_view(file).substr(sizeof header + header);
    const Json &weight = index[name + ".weight"], &bias = index[name + ".bias"];
    inputs = weight["shape"].at(0).whole();
    outputs = weight["shape"].at(1).whole();
    const double from = weight["data_offsets"].at(0).number, bias_from = bias["data_offsets"].at(0).number;
    const double end = std::max(from + 4.0 * inputs * outputs, bias_from + 4.0 * outputs);
    if (inputs < 1 || outputs < 1 || from < 0 || bias_from < 0 || end > static_cast<double>(data.size())) return false;
    weights_.assign(static_cast<size_t>(padded()) * inputs, 0);
    bias_.assign(padded(), 0);
    used_.resize(inputs);
    const char* next = data.data() + static_cast<size_t>(from);
    for (size_t input = 0; input < used_.size(); ++input) {
      for (size_t output = 0; output < static_cast<size_t>(outputs); ++output, next += 4) {
        std::memcpy(&weights_[(output / kBlock * inputs + input) * kBlock + output % kBlock], next, 4);
      }
    }
    if (!bias.items.empty()) std::memcpy(bias_.data(), data.data() + static_cast<size_t>(bias_from), 4u * outputs);
    return true;
  }

  int padded() const { return (outputs + kBlock - 1) / kBlock * kBlock; }

  // `start` takes the place of the bias.
  void apply(const float* from, float* into, const float* start = nullptr) {
    int count = 0, *used = used_.data();
    for (int input = 0; input < inputs; ++input) {
      used[count] = input;
      count += magnitude(from[input]) != 0;
    }
    for (int first = 0; first < outputs; first += kBlock) {
      const float* block = weights_.data() + static_cast<size_t>(first) * inputs;
      sum(block, from, count, (start ? start : bias_.data()) + first, into + first, std::make_index_sequence<kBlock>());
    }
  }

 private:
  // Written out for each output, since not every compiler unrolls a loop.
  template <size_t... kAt>
  void sum(const float* block, const float* from, int count, const float* start, float* into,
           std::index_sequence<kAt...>) const {
    float sums[kBlock] = {start[kAt]...};
    for (const int *input = used_.data(), *end = input + count; input < end; ++input) {
      const float value = from[*input], *row = block + *input * kBlock;
      ((sums[kAt] += value * row[kAt]), ...);
    }
    std::memcpy(into, sums, sizeof sums);
  }

  std::vector<float> weights_, bias_;  // [blocks, inputs, kBlock], and [blocks * kBlock]
  std::vector<int> used_;
};

class Network {
 public:
  bool read(const Json& monster, const Layout& layout, const std::string& weights) {
    is_relu_ = monster["activation"].text == "relu";
    most_logit_ = static_cast<float>(monster["most_logit"].number);
    layers_.resize(std::clamp(monster["layers"].whole(), 1, 65));
    if (!entity_.read(weights, "entity") || !own_.read(weights, "own") || !attention_.read(weights, "attention")) {
      return false;
    }
    const int edge = own_.outputs;
    int width = own_.inputs + edge, widest = std::max(width, attention_.padded());
    for (size_t number = 0; number < layers_.size(); ++number) {
      Dense& layer = layers_[number];
      if (!layer.read(weights, "layer" + std::to_string(number)) || layer.inputs != width) return false;
      width = layer.outputs;
      widest = std::max(widest, layer.padded());
    }
    for (auto* buffer : {&values_, &next_}) buffer->resize(widest);
    edges_.resize((kSlots + 1) * own_.padded());
    shares_.resize(kSlots * attention_.padded());
    scores_.resize(layout.actions.size());
    return width == layout.node_count && entity_.inputs == layout.width && entity_.outputs == edge &&
           own_.inputs == layout.scores_at - layout.own_at && attention_.inputs == edge &&
           edge % attention_.outputs == 0;
  }

  void think(const Layout& layout, const float* features, float* logits) {
    std::copy_n(features + layout.own_at, own_.inputs, values_.data());
    pool(layout, features, values_.data() + own_.inputs);
    for (Dense& layer : layers_) {
      layer.apply(values_.data(), next_.data());
      values_.swap(next_);
      if (&layer == &layers_.back()) break;
      if (is_relu_) rectify(values_.data(), layer.outputs);
      for (int at = 0; !is_relu_ && at < layer.outputs; ++at) values_[at] = std::tanh(values_[at]);
    }
    std::copy_n(values_.data(), layout.node_count, logits);
  }

  // The likeliest open node at each level. Each gains the best score of its open paths. The logits
  // are bounded here, and not in `think`, since few of them are ever looked at.
  int choose(const Layout& layout, const float* logits, const float* features, const Mask& mask) {
    int first = 0, end = size_of(mask), chosen = -1;
    for (int action = 0; action < end; ++action) {
      if (!mask[action]) continue;
      scores_[action] = 0;
      for (int name : layout.paths[action]) scores_[action] += features[layout.scores_at + name];
    }
    for (const std::vector<int>& nodes : layout.nodes) {
      float best = 0, logit = 0;
      chosen = -1;
      for (int action = first, node = -1; action < end; ++action) {
        if (!mask[action]) continue;
        if (nodes[action] != node) logit = bounded(logits[node = nodes[action]]);
        if (!is_finite(logit)) return -1;
        if (chosen < 0 || logit + scores_[action] > best) best = logit + scores_[chosen = action];
      }
      if (chosen < 0) return chosen;
      while (nodes[first] != nodes[chosen]) ++first;  // a node's paths lie together
      while (nodes[end - 1] != nodes[chosen]) --end;
    }
    return chosen;
  }

 private:
  float bounded(float raw) const { return raw / std::sqrt(1 + raw / most_logit_ * (raw / most_logit_)); }

  static void rectify(float* values, int count) {
    for (int first = 0; first < count; first += Dense::kBlock) {
      for (int at = 0; at < Dense::kBlock; ++at) values[first + at] = values[first + at] < 0 ? 0 : values[first + at];
    }
  }

  void pool(const Layout& layout, const float* features, float* pooled) {
    const int edge = own_.padded(), heads = attention_.outputs, stride = attention_.padded();
    float* own = edges_.data() + kSlots * edge;
    int count = 0;
    if (features[0] > 0) own_.apply(features + layout.own_at, own);
    for (; count < kSlots && features[count * layout.width] > 0; ++count) {
      entity_.apply(features + count * layout.width, &edges_[count * edge], own);
      rectify(&edges_[count * edge], edge);
      attention_.apply(&edges_[count * edge], &shares_[count * stride]);
    }
    std::fill_n(pooled, own_.outputs, 0.f);
    for (int head = 0, width = own_.outputs / heads; head < heads; ++head) {
      float *shares = &shares_[head], most = 0;  // the edge to itself scores 0, and carries nothing
      for (int slot = 0; slot < count; ++slot) most = std::max(most, shares[slot * stride]);
      float total = std::exp(-most);
      for (int slot = 0; slot < count; ++slot) total += shares[slot * stride] = std::exp(shares[slot * stride] - most);
      for (int slot = 0; slot < count; ++slot) {
        const float share = shares[slot * stride] / total, *values = &edges_[slot * edge];
        for (int at = head * width; at < (head + 1) * width; ++at) pooled[at] += share * values[at];
      }
    }
  }

  Dense entity_, own_, attention_;
  std::vector<Dense> layers_;
  std::vector<float> values_, next_, edges_, shares_, scores_;
  bool is_relu_ = true;
  float most_logit_ = 1;
};

}  // namespace tiltyard::runtime
