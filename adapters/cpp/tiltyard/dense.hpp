// The network's layers, read from safetensors and laid out for vector registers.
#pragma once

#include <utility>

#include "lanes.hpp"
#include "layout.hpp"

namespace tiltyard::runtime {

constexpr int kBlock = 32;  // Every vector is padded with zeros to whole blocks.

inline int padded(int count) { return (count + kBlock - 1) / kBlock * kBlock; }

class Layer {
 public:
  int inputs = 0, outputs = 0;

  // With `by_output`, the weights are laid out for `output`. Otherwise they are for `apply`.
  bool read(const std::string& file, const std::string& name, bool by_output) {
    uint64_t header = 0;  // little-endian, as every engine's platforms are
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
    stride_ = static_cast<size_t>(padded(by_output ? inputs : outputs));
    lines_.assign(stride_ * (by_output ? outputs : inputs) * sizeof(float) / sizeof(Line), {});
    bias_.assign(padded(outputs), 0);
    used_.resize(inputs);
    const char* next = data.data() + static_cast<size_t>(from);
    for (int input = 0; input < inputs; ++input) {
      for (int output = 0; output < outputs; ++output, next += 4) {
        std::memcpy(weights() + (by_output ? output * stride_ + input : input * stride_ + output), next, 4);
      }
    }
    if (!bias.items.empty()) std::memcpy(bias_.data(), data.data() + static_cast<size_t>(bias_from), 4u * outputs);
    return true;
  }

  template <int kLanes>
  TILTYARD_INLINE float output(int number, const float* from) {
    return bias_[number] + dot<kLanes>(weights() + number * stride_, from, static_cast<int>(stride_));
  }

  // Most inputs are 0, so only the others' weights are read. `start` takes the place of the bias.
  template <int kLanes>
  TILTYARD_INLINE void apply(const float* from, float* into, bool rectifies, const float* start = nullptr) {
    const int* end = list_used(from, inputs, used_.data());
    const Pass pass{from, start ? start : bias_.data(), into, end, rectifies};
    for (int first = 0, left; (left = static_cast<int>(stride_) - first) > 0;) {
      if (left >= 12 * kLanes) {
        first += sum<kLanes>(pass, first, std::make_index_sequence<12>());
      } else if (left >= 8 * kLanes) {
        first += sum<kLanes>(pass, first, std::make_index_sequence<8>());
      } else {
        first += sum<kLanes>(pass, first, std::make_index_sequence<4>());
      }
    }
  }

 private:
  struct alignas(64) Line {  // one cache line
    float values[16];
  };

  struct Pass {
    const float *from, *start;
    float* into;
    const int* end;
    bool rectifies;
  };

  float* weights() { return reinterpret_cast<float*>(lines_.data()); }

  // This computes as many outputs as fit in registers. Each is written out, since not every compiler
  // unrolls a loop.
  template <int kLanes, size_t... kAt>
  TILTYARD_INLINE int sum(const Pass& pass, int first, std::index_sequence<kAt...>) {
    Lanes<kLanes> sums[sizeof...(kAt)], weight;
    (sums[kAt].load(pass.start + first + kAt * kLanes), ...);
    for (const int* input = used_.data(); input < pass.end; ++input) {
      const float value = pass.from[*input], *row = weights() + *input * stride_ + first;
      (sums[kAt].add(value, weight.load(row + kAt * kLanes)), ...);
    }
    if (pass.rectifies) (sums[kAt].rectify(), ...);
    (sums[kAt].store(pass.into + first + kAt * kLanes), ...);
    return static_cast<int>(sizeof...(kAt)) * kLanes;
  }

  size_t stride_ = 0;
  std::vector<Line> lines_;
  std::vector<float> bias_;
  std::vector<int> used_;
};

}  // namespace tiltyard::runtime
