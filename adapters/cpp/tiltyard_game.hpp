// Connects a game to Tiltyard, by version 1 of docs/game-protocol.md. C++17, with no dependency.
// Write one Fight, and call tiltyard::serve from main. An editor uses tiltyard_attach.hpp instead.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace tiltyard {

constexpr int kScript = -1;   // As an action, this lets the game's own script choose.
constexpr int kPlaying = -1;  // This outcome means that the fight has not ended.
constexpr int kDraw = -2;

using Options = std::map<std::string, std::string>;  // env.kwargs.options
using Settings = std::map<std::string, float>;       // as the declaration names them

// What one side knows, in the declaration's order.
struct View {
  std::vector<float> own;  // the features of `self`, then those of `world`
  std::vector<std::vector<float>> entities;
  std::vector<bool> legal;  // one for each action
};

class Fight {
 public:
  virtual ~Fight() = default;
  // The same seed, settings and actions must give the same fight.
  virtual void reset(uint32_t seed, const Settings& settings) = 0;
  virtual View look(int side) const = 0;
  // Plays one tick. Replace each kScript with the script's choice, and add to each side's reward.
  virtual void step(std::vector<int>& actions, std::vector<float>& rewards) = 0;
  virtual int outcome() const = 0;
  // These are optional. Without them, a fight is restored by replaying it.
  virtual std::string save() const { return ""; }
  virtual void restore(const std::string&) { throw std::runtime_error("it cannot restore"); }
  // This is optional. It sets a feature such as `self.stamina` for the studio's "what if", or
  // returns false. `entity` is a place among those that `look` gives that side, or -1.
  virtual bool edit(int /*side*/, int /*entity*/, const std::string& /*feature*/, float /*value*/) { return false; }
  // These are for an engine whose own frame loop plays the tick that `step` asks for. The reply
  // to any request is held while a fight awaits a frame. Then `finish_step` adds the tick's rewards.
  virtual bool awaits_frame() const { return false; }
  virtual void finish_step(std::vector<float>& /*rewards*/) {}
};

using MakeFight = std::function<std::unique_ptr<Fight>(const Options&)>;

namespace wire {  // little-endian, as every host that Tiltyard runs on is

constexpr int kVersion = 1, kWait = -2;
enum Request { kHello = 1, kReset, kLook, kStep, kSave, kRestore, kEdit, kClose, kTurnAway };

struct Reader {
  const std::string& bytes;
  size_t place = 0;

  std::string take(size_t size) {
    if (size > bytes.size() - place) throw std::runtime_error("the request is cut short");
    place += size;
    return bytes.substr(place - size, size);
  }
  template <typename T = int32_t>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string block() { return take(number()); }
};

struct Writer {
  std::string bytes;

  template <typename T = int32_t, typename Given>
  void number(Given given) {
    const T value = static_cast<T>(given);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  template <typename T, typename Values>
  void numbers(const Values& values) {
    for (auto value : values) number<T>(value);
  }
  void block(const std::string& content) {
    number(content.size());
    bytes += content;
  }
};

class Batch {
 public:
  Batch(std::string declaration, MakeFight make)
      : declaration_(std::move(declaration)), make_(std::move(make)) {}

  // Starts the work that a request asks for.
  void begin(Reader in) {
    try {
      finish_ = dispatch(in);
    } catch (const std::exception& error) {
      refusal_ = error.what();
    }
  }

  bool owes_reply() const { return finish_ || refusal_; }

  // Returns the reply that it owes, unless a fight awaits a frame. What a fight throws is sent back.
  std::optional<std::string> reply() {
    Writer out;
    try {
      if (refusal_) throw std::runtime_error(*refusal_);
      for (const auto& fight : fights_) {
        if (fight->awaits_frame()) return std::nullopt;
      }
      out.number(0);
      finish_(out);
    } catch (const std::exception& error) {
      out = {};
      out.number(1);
      out.block(error.what());
    }
    finish_ = nullptr;
    refusal_.reset();
    return std::move(out.bytes);
  }

 private:
  using Finish = std::function<void(Writer&)>;  // It writes the reply, once the fights are ready.

  Finish dispatch(Reader& in) {
    switch (in.number()) {
      case kHello: return hello(in);
      case kReset: return reset(in);
      case kLook: return [this, side = in.number()](Writer& out) { look(side, out); };
      case kStep: return step(in);
      case kSave: return [saved = fights_.at(in.number())->save()](Writer& out) { out.block(saved); };
      case kRestore: {
        Fight& fight = *fights_.at(in.number());
        fight.restore(in.block());
        return [this](Writer& out) { outcomes(out); };
      }
      case kEdit: return edit(in);
      default: throw std::runtime_error("the request is unknown");
    }
  }

  Finish hello(Reader& in) {
    in.number();  // Skip Tiltyard's version, since Tiltyard judges whether ours will do.
    const int count = in.number();
    Options options;
    for (int left = in.number(); left > 0; --left) {
      const std::string name = in.block();
      options[name] = in.block();
    }
    for (int fight = 0; fight < count; ++fight) fights_.push_back(make_(options));
    return [this](Writer& out) {
      out.number(kVersion);
      out.block(declaration_);
    };
  }

  Finish reset(Reader& in) {
    std::vector<std::string> names(in.number());
    for (auto& name : names) name = in.block();
    std::vector<int> fights(in.number()), seeds(fights.size());
    for (int& fight : fights) fight = in.number();
    for (int& seed : seeds) seed = in.number();
    for (size_t place = 0; place < fights.size(); ++place) {
      Settings settings;
      for (const auto& name : names) settings[name] = in.number<float>();
      fights_.at(fights[place])->reset(seeds[place], settings);
    }
    return [this](Writer& out) { outcomes(out); };
  }

  void look(int side, Writer& out) const {
    Writer own, counts, entities, legal;
    size_t widths[3] = {0, 0, 0};
    const auto agree = [](size_t& width, size_t found, const std::string& what) {
      if (width && width != found) throw std::runtime_error(what + " vary in number");
      width = found;
    };
    for (const auto& fight : fights_) {
      const View view = fight->look(side);
      agree(widths[0], view.own.size(), "the features of self and world");
      agree(widths[2], view.legal.size(), "the actions");
      own.numbers<float>(view.own);
      counts.number(view.entities.size());
      for (const auto& entity : view.entities) {
        agree(widths[1], entity.size(), "the features of an entity");
        entities.numbers<float>(entity);
      }
      legal.numbers<uint8_t>(view.legal);
    }
    out.numbers<int32_t>(widths);
    out.bytes += own.bytes + counts.bytes + entities.bytes + legal.bytes;
  }

  Finish step(Reader& in) {
    const int sides = in.number();
    ticks_.resize(fights_.size());
    for (size_t place = 0; place < fights_.size(); ++place) {
      Tick& tick = ticks_[place];
      tick.actions.resize(sides);
      tick.rewards.assign(sides, 0);
      for (int& action : tick.actions) action = in.number();
      tick.is_played = tick.actions.at(0) != kWait && fights_[place]->outcome() == kPlaying;
      if (tick.is_played) fights_[place]->step(tick.actions, tick.rewards);
    }
    return [this](Writer& out) {
      for (size_t place = 0; place < fights_.size(); ++place) {
        if (ticks_[place].is_played) fights_[place]->finish_step(ticks_[place].rewards);
      }
      outcomes(out);
      for (const Tick& tick : ticks_) out.numbers<int32_t>(tick.actions);
      for (const Tick& tick : ticks_) out.numbers<float>(tick.rewards);
    };
  }

  Finish edit(Reader& in) {
    Fight& fight = *fights_.at(in.number());
    const int side = in.number(), entity = in.number();
    const std::string feature = in.block();
    const bool is_set = fight.edit(side, entity, feature, in.number<float>());
    return [this, is_set](Writer& out) {
      outcomes(out);
      out.number(is_set);
    };
  }

  void outcomes(Writer& out) const {
    for (const auto& fight : fights_) out.number(fight->outcome());
  }

  struct Tick {
    std::vector<int> actions;
    std::vector<float> rewards;
    bool is_played = false;
  };

  std::string declaration_;
  MakeFight make_;
  std::vector<std::unique_ptr<Fight>> fights_;
  std::vector<Tick> ticks_;
  Finish finish_;
  std::optional<std::string> refusal_;
};

#ifdef _MSC_VER  // Visual Studio's default /sdl makes an error of its warning against getenv and fopen.
#pragma warning(push)
#pragma warning(disable : 4996)
#endif
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

inline std::FILE* open_pipe(const char* name, const char* mode) {
  const std::string path = variable(name);
  return path.empty() ? nullptr : std::fopen(path.c_str(), mode);
}
#ifdef _MSC_VER
#pragma warning(pop)
#endif

}  // namespace wire

// Answers until Tiltyard hangs up, and returns the exit code. What a fight throws is sent back.
inline int serve(std::string declaration, MakeFight make) {
  std::FILE* in = wire::open_pipe("TILTYARD_IN", "rb");
  std::FILE* out = wire::open_pipe("TILTYARD_OUT", "wb");
  if (!in || !out) {
    std::fputs("Tiltyard starts this program. Try: tiltyard game check PROGRAM\n", stderr);
    return 2;
  }
  wire::Batch batch(std::move(declaration), std::move(make));
  for (uint32_t size; std::fread(&size, sizeof size, 1, in) == 1;) {
    std::string request(size, '\0');
    if (std::fread(request.data(), 1, size, in) != size) return 1;
    batch.begin({request});
    std::optional<std::string> reply;
    while (!reply) reply = batch.reply();
    wire::Writer frame;
    frame.block(*reply);
    std::fwrite(frame.bytes.data(), 1, frame.bytes.size(), out);
    std::fflush(out);
  }
  return 0;
}

}  // namespace tiltyard
