// A bundle's rules at work: hard ones narrow the actions, and soft ones give scores.
#pragma once

#include "layout.hpp"

namespace tiltyard::runtime {

class Condition {
 public:
  bool read(const Json& term, const Layout& layout) {
    static const std::vector<std::string> kNames = {
        "number", "feature", "slot", "entity", "+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=",
        "and", "or", "not", "any", "all", "count"};
    const size_t place = std::find(kNames.begin(), kNames.end(), term.at(0).text) - kNames.begin();
    if (place == kNames.size()) return false;
    kind_ = static_cast<Kind>(place);
    width_ = layout.width;
    number_ = static_cast<float>(term.at(1).number);
    if (kind_ == kNumber) return true;
    column_ = term.at(1).whole();
    flag_ = term.at(2).whole();
    if (kind_ <= kEntity) return are_below({column_, flag_}, kind_ == kEntity ? width_ : layout.scores_at);
    for (size_t at = 1; at < term.items.size(); ++at) {
      if (!operands_.emplace_back().read(term.at(at), layout)) return false;
    }
    return kind_ < kAnd ? operands_.size() == 2 : !operands_.empty();
  }

  bool holds(const float* features, const float* entity) const {
    float found;
    return value(features, entity, found) && found != 0;
  }

 private:
  enum Kind {
    kNumber, kFeature, kSlot, kEntity, kAdd, kSubtract, kMultiply, kDivide, kLess, kAtMost, kMore,
    kAtLeast, kEqual, kUnequal, kAnd, kOr, kNot, kAny, kAll, kCount
  };

  // Returns false if the term has no value, as in an empty slot. No comparison is then true.
  bool value(const float* features, const float* entity, float& found) const {
    if (kind_ <= kEntity) {
      found = kind_ == kNumber ? number_ : (kind_ == kEntity ? entity : features)[column_];
      return kind_ != kSlot || features[flag_] > 0;
    }
    if (kind_ >= kAnd) return found = static_cast<float>(logic(features, entity)), true;
    float left = 0, right = 0;
    const bool has_both = operands_[0].value(features, entity, left) && operands_[1].value(features, entity, right);
    switch (kind_) {
      case kAdd: found = left + right; break;
      case kSubtract: found = left - right; break;
      case kMultiply: found = left * right; break;
      case kDivide: found = left / right; break;
      default: return found = has_both && compare(left, right), true;
    }
    return has_both && !is_nan(found);
  }

  bool compare(float left, float right) const {
    switch (kind_) {
      case kLess: return left < right;
      case kAtMost: return left <= right;
      case kMore: return left > right;
      case kAtLeast: return left >= right;
      default: return (left == right) == (kind_ == kEqual);
    }
  }

  int logic(const float* features, const float* entity) const {
    const auto is_true = [=](const Condition& one) { return one.holds(features, entity); };
    if (kind_ == kAnd) return std::all_of(operands_.begin(), operands_.end(), is_true);
    if (kind_ == kOr) return std::any_of(operands_.begin(), operands_.end(), is_true);
    if (kind_ == kNot) return !is_true(operands_[0]);
    int present = 0, count = 0;
    for (; present < kSlots && features[present * width_] > 0; ++present) {
      count += operands_[0].holds(features, features + present * width_);
    }
    return kind_ == kCount ? count : kind_ == kAny ? count > 0 : count == present;
  }

  Kind kind_ = kNumber;
  float number_ = 0;
  int column_ = 0, flag_ = 0, width_ = 0;
  std::vector<Condition> operands_;
};

inline bool read_flags(const Json& listed, const Layout& layout, Mask& flags) {
  flags.assign(layout.actions.size(), 0);
  const std::vector<int> actions = listed.numbers<int>();
  if (!are_below(actions, size_of(flags))) return false;
  for (int action : actions) flags[action] = 1;
  return true;
}

class Rules {
 public:
  bool read(const Json& monster, const Layout& layout) {
    most_score_ = static_cast<float>(monster["most_score"].number);
    precedence_ = monster["precedence"].numbers<int>();
    for (const Json& written : monster["rules"].items) {
      Rule& rule = rules_.emplace_back();
      rule.names = written["names"].numbers<int>();
      rule.score = static_cast<float>(written["score"].number);
      if (!rule.when.read(written["when"], layout) || !are_below(rule.names, size_of(layout.names)) ||
          !read_flags(written["forbids"], layout, rule.forbids)) {
        return false;
      }
    }
    return are_below(precedence_, size_of(rules_));
  }

  // Fills in the scores and narrows `allowed`, skipping any rule that would leave no action. If
  // the state could not be read, every rule counts as firing.
  void apply(const Layout& layout, float* features, bool is_blind, Mask& allowed) {
    float* scores = features + layout.scores_at;
    bool has_scores = false;
    for (Rule& rule : rules_) {
      rule.fires = is_blind || rule.when.holds(features, features);
      if (!rule.fires) continue;
      for (int name : rule.names) {
        scores[name] += rule.score;
        has_scores = true;
      }
    }
    for (float* score = scores; has_scores && score < features + layout.feature_count; ++score) {
      *score = std::min(std::max(*score, -most_score_), most_score_);
    }
    for (int number : precedence_) {
      const uint8_t* forbids = rules_[number].forbids.data();
      if (rules_[number].fires) narrow(allowed, [forbids](int action) { return !forbids[action]; });
    }
  }

  bool are_broken_by(int action) const {
    const auto is_broken = [action](const Rule& rule) { return rule.fires && rule.forbids[action]; };
    return std::any_of(rules_.begin(), rules_.end(), is_broken);
  }

 private:
  struct Rule {
    Condition when;
    Mask forbids;
    std::vector<int> names;
    float score = 0;
    bool fires = false;  // whether it fired in the last state
  };

  std::vector<Rule> rules_;
  std::vector<int> precedence_;
  float most_score_ = 0;
};

}  // namespace tiltyard::runtime
