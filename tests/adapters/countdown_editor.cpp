// An editor for Countdown.cs's game, whose frame loop plays each tick: PORT MOST_FIGHTS NAME [SECONDS].
#include "tiltyard_attach.hpp"

#include <set>

struct Countdown;
std::set<Countdown*> scene;
size_t most_fights;

struct Countdown : tiltyard::Fight {
  int heap = 0, taking = 0;

  Countdown() {
    if (most_fights && scene.size() == most_fights) std::abort();
    scene.insert(this);
  }
  ~Countdown() override { scene.erase(this); }
  void reset(uint32_t, const tiltyard::Settings& settings) override { heap = static_cast<int>(settings.at("heap")); }
  tiltyard::View look(int) const override { return {{static_cast<float>(heap)}, {}, {true, heap > 1}}; }
  void step(std::vector<int>& actions, std::vector<float>&) override {
    if (actions[0] == tiltyard::kScript) actions[0] = 0;
    taking = actions[0] + 1;
  }
  bool awaits_frame() const override { return taking > 0; }
  void finish_step(std::vector<float>& rewards) override { rewards[0] += 0.25f; }
  int outcome() const override { return heap == 0 ? 0 : tiltyard::kPlaying; }
};

int main(int count, char** arguments) {
  const std::string declaration = std::string(R"(
format: 1
name: Countdown
tick_ms: 100
sides: {taker: {features: {self: {heap: [0, 30]}}, actions: [One, Two]}}
settings: {heap: {range: [1, 20], whole: true, default: [8, 12]}}
max_seconds: )") + (count > 4 ? arguments[4] : "5");
  tiltyard::AttachOptions options;
  options.port = std::atoi(arguments[1]);
  most_fights = options.most_fights = std::atoi(arguments[2]);
  options.name = arguments[3];
  tiltyard::Attachment attachment(declaration, [](auto&) { return std::make_unique<Countdown>(); }, options);
  for (;;) {
    attachment.poll(10);
    for (Countdown* fight : scene) {  // A frame takes one stone.
      if (fight->taking) --fight->taking, --fight->heap;
    }
    if (scene.empty()) usleep(2000);
  }
}
