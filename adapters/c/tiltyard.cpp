// The C interface of the C++ core. It checks each call, and lets no exception out.
#include "tiltyard.h"

#include <filesystem>

#include "tiltyard/runtime.hpp"

namespace rt = tiltyard::runtime;

static_assert(TILTYARD_NO_ACTION == rt::kNoAction && TILTYARD_LEFT == static_cast<int>(rt::Outcome::kLeft));
static_assert(TILTYARD_CAUSE_MISSING == static_cast<int>(rt::kMissing) && TILTYARD_CAUSE_REMOTE == rt::kCauses - 1);

struct tiltyard_runtime {
  rt::Runtime core;
  std::string id;
  std::vector<rt::State> states;  // It has room for every NPC, so that deciding allocates nothing.
  size_t npcs = 0;
  bool is_busy = false;  // A call is under way, so any other comes from a callback.
  char error[1024] = "";  // An array can take a message when memory has run out.
};

namespace {

struct Failure {
  int32_t status;
  std::string message;
};

void require(bool holds, const char* otherwise) {
  if (!holds) throw Failure{TILTYARD_BAD_CALL, otherwise};
}

int32_t fail(tiltyard_runtime& runtime, int32_t status, std::string_view message) noexcept {
  size_t size = std::min(message.size(), sizeof runtime.error - 1);
  while (0 < size && size < message.size() && (message[size] & 0xc0) == 0x80) --size;  // This keeps a letter whole.
  runtime.error[message.copy(runtime.error, size)] = '\0';
  return status;
}

// Returns what the call returns, or the status of its failure.
template <typename Call>
auto guarded(tiltyard_runtime* runtime, Call call) noexcept -> decltype(call()) {
  if (!runtime) return TILTYARD_BAD_CALL;
  try {
    return call();
  } catch (const Failure& failure) {
    return fail(*runtime, failure.status, failure.message);
  } catch (const std::bad_alloc&) {
    return fail(*runtime, TILTYARD_FAILED, "Memory has run out.");
  } catch (const std::exception& error) {
    return fail(*runtime, TILTYARD_FAILED, error.what());
  } catch (...) {
    return fail(*runtime, TILTYARD_FAILED, "A callback threw an exception.");
  }
}

// Makes a call that changes the runtime, which a callback must not do under the call that it came from.
template <typename Call>
int32_t changing(tiltyard_runtime* runtime, Call call) noexcept {
  if (runtime && runtime->is_busy) {
    return fail(*runtime, TILTYARD_BAD_CALL, "A callback may read the runtime that called it, but not change it.");
  }
  if (runtime) runtime->is_busy = true;
  const int32_t status = guarded(runtime, [&]() -> int32_t { return call(), TILTYARD_OK; });
  if (runtime) runtime->is_busy = false;
  return status;
}

std::string text_of(const char* text) { return text ? text : ""; }

std::optional<float> optional_of(const float* value) { return value ? std::optional(*value) : std::nullopt; }

rt::Player player_of(const tiltyard_player& player) {
  return {text_of(player.id), player.setting ? player.setting : "normal", player.skill, player.fights, player.target};
}

const rt::Layout& layout_of(const tiltyard_runtime& runtime) {
  require(runtime.core.layout(), "No bundle is loaded.");
  return *runtime.core.layout();
}

const std::vector<std::string>& names_of(const tiltyard_runtime& runtime, int32_t list) {
  const rt::Layout& layout = layout_of(runtime);
  require(TILTYARD_OWN_FEATURES <= list && list <= TILTYARD_ACTIONS,
          "The list must be TILTYARD_OWN_FEATURES, TILTYARD_ENTITY_FEATURES or TILTYARD_ACTIONS.");
  return list == TILTYARD_OWN_FEATURES ? layout.own : list == TILTYARD_ENTITY_FEATURES ? layout.entity : layout.actions;
}

// Windows would take a plain string to be in the machine's own code page.
rt::Files files_in(const char* folder) {
  require(folder, "The folder is NULL.");
  const std::filesystem::path path = std::filesystem::u8path(folder);
  if (std::error_code error; !std::filesystem::is_directory(path, error)) {
    throw Failure{TILTYARD_REFUSED, "There is no folder '" + text_of(folder) + "'."};
  }
  return [path](const std::string& name, std::string& bytes) {
    return rt::read_to_end(std::ifstream(path / std::filesystem::u8path(name), std::ios::binary), bytes);
  };
}

rt::Files files_from(tiltyard_reader reader, void* user) {
  require(reader, "The reader is NULL.");
  return [=](const std::string& name, std::string& bytes) {
    size_t size = 0;
    const void* found = reader(user, name.c_str(), &size);
    if (found) bytes.assign(static_cast<const char*>(found), size);
    return found != nullptr;
  };
}

void finish_loading(tiltyard_runtime& runtime, const std::string& refusal) {
  if (!refusal.empty()) throw Failure{TILTYARD_REFUSED, refusal};
  runtime.id = runtime.core.id();
}

std::function<void(const std::string&)> sink_of(tiltyard_sink sink, void* user) {
  if (!sink) return nullptr;
  return [=](const std::string& line) { sink(user, line.c_str()); };
}

}  // namespace

int32_t tiltyard_abi_version(void) { return TILTYARD_ABI_VERSION; }

tiltyard_runtime* tiltyard_create(void) {
  try {
    return new tiltyard_runtime;
  } catch (...) {
    return nullptr;
  }
}

int32_t tiltyard_destroy(tiltyard_runtime* runtime) {
  const int32_t status = runtime ? changing(runtime, [] {}) : TILTYARD_OK;
  if (status == TILTYARD_OK) delete runtime;
  return status;
}

const char* tiltyard_error(const tiltyard_runtime* runtime) { return runtime ? runtime->error : "The runtime is NULL."; }

int32_t tiltyard_trust(tiltyard_runtime* runtime, const char* key, int32_t any_signer) {
  return changing(runtime, [&] {
    runtime->core.trusted_key = text_of(key);
    runtime->core.any_signer = any_signer != 0;
  });
}

int32_t tiltyard_load(tiltyard_runtime* runtime, const char* folder) {
  return changing(runtime, [&] { finish_loading(*runtime, runtime->core.load(files_in(folder))); });
}

int32_t tiltyard_load_from(tiltyard_runtime* runtime, tiltyard_reader reader, void* user) {
  return changing(runtime, [&] { finish_loading(*runtime, runtime->core.load(files_from(reader, user))); });
}

int32_t tiltyard_follow(tiltyard_runtime* runtime, const char* channel, const char* player_id) {
  return changing(runtime, [&] { finish_loading(*runtime, runtime->core.follow(files_in(channel), text_of(player_id))); });
}

int32_t tiltyard_follow_from(tiltyard_runtime* runtime, tiltyard_reader reader, void* user, const char* player_id) {
  return changing(runtime, [&] {
    finish_loading(*runtime, runtime->core.follow(files_from(reader, user), text_of(player_id)));
  });
}

const char* tiltyard_bundle_id(tiltyard_runtime* runtime) {
  return guarded(runtime, [&] { return layout_of(*runtime), 0; }) < 0 ? nullptr : runtime->id.c_str();
}

int32_t tiltyard_tick_ms(tiltyard_runtime* runtime) {
  return guarded(runtime, [&] { return layout_of(*runtime).tick_ms; });
}

int32_t tiltyard_count(tiltyard_runtime* runtime, int32_t list) {
  return guarded(runtime, [&] { return rt::size_of(names_of(*runtime, list)); });
}

const char* tiltyard_name(tiltyard_runtime* runtime, int32_t list, int32_t index) {
  const char* name = nullptr;
  guarded(runtime, [&] {
    const std::vector<std::string>& names = names_of(*runtime, list);
    require(0 <= index && index < rt::size_of(names), "The list has no name at that index.");
    return name = names[index].c_str(), 0;
  });
  return name;
}

int32_t tiltyard_begin(tiltyard_runtime* runtime, const tiltyard_player* player, const float* level, int32_t is_remote) {
  int32_t npc = 0;
  const int32_t status = changing(runtime, [&] {
    layout_of(*runtime);
    if (runtime->npcs >= runtime->states.capacity()) runtime->states.reserve(2 * runtime->npcs + 1);
    const rt::Player known = player ? player_of(*player) : rt::Player{};
    npc = runtime->core.begin(player ? &known : nullptr, optional_of(level), is_remote != 0);
    ++runtime->npcs;
  });
  return status < 0 ? status : npc;
}

int32_t tiltyard_decide(tiltyard_runtime* runtime, const tiltyard_state* states, size_t count, int32_t* actions) {
  const int32_t status = changing(runtime, [&] {
    layout_of(*runtime);
    require(!count || (states && actions), "The states or the actions are NULL.");
    runtime->states.clear();
    for (size_t at = 0; at < count; ++at) {
      const tiltyard_state& one = states[at];
      require((one.own || !one.own_size) && (one.entities || !one.entities_size) && (one.legal || !one.legal_size),
              "A state has an array that is NULL, but whose size is not 0.");
      runtime->states.push_back(
          {one.npc, {one.own, one.own_size}, {one.entities, one.entities_size}, {one.legal, one.legal_size}});
    }
    runtime->core.decide(runtime->states.data(), count, actions);
  });
  if (status < 0 && actions) std::fill_n(actions, count, rt::kNoAction);
  return status;
}

int32_t tiltyard_end(tiltyard_runtime* runtime, int32_t npc, int32_t outcome, const float* rating, const char* broken) {
  return changing(runtime, [&] {
    require(TILTYARD_WON <= outcome && outcome <= TILTYARD_LEFT, "The outcome must be from TILTYARD_WON to TILTYARD_LEFT.");
    require(runtime->core.is_fighting(npc), "No NPC of that number is in a fight.");
    const rt::Ending ending{static_cast<rt::Outcome>(outcome), optional_of(rating), text_of(broken)};
    --runtime->npcs;
    runtime->core.end(npc, ending);
  });
}

int32_t tiltyard_record(tiltyard_runtime* runtime, tiltyard_player* player, int32_t player_won) {
  return changing(runtime, [&] {
    layout_of(*runtime);
    require(player, "The player is NULL.");
    rt::Player updated = player_of(*player);
    runtime->core.record(updated, player_won != 0);
    player->skill = updated.skill;
    player->fights = updated.fights;
  });
}

int64_t tiltyard_fallbacks(tiltyard_runtime* runtime, int32_t cause) {
  return guarded(runtime, [&] {
    require(TILTYARD_CAUSE_MISSING <= cause && cause <= TILTYARD_CAUSE_REMOTE,
            "The cause must be from TILTYARD_CAUSE_MISSING to TILTYARD_CAUSE_REMOTE.");
    return runtime->core.fallbacks(static_cast<rt::Cause>(cause));
  });
}

int32_t tiltyard_set_deadline(tiltyard_runtime* runtime, double deadline_ms) {
  return changing(runtime, [&] {
    require(deadline_ms >= 0, "The deadline must be a number of milliseconds, or 0 for none.");
    runtime->core.deadline_ms = deadline_ms;
  });
}

int32_t tiltyard_set_telemetry(tiltyard_runtime* runtime, tiltyard_sink sink, void* user) {
  return changing(runtime, [&] { runtime->core.telemetry = sink_of(sink, user); });
}

int32_t tiltyard_set_recording(tiltyard_runtime* runtime, tiltyard_sink sink, void* user) {
  return changing(runtime, [&] { runtime->core.recording = sink_of(sink, user); });
}

int32_t tiltyard_set_remote(tiltyard_runtime* runtime, tiltyard_transport transport, void* user, double deadline_ms,
                            const char* family) {
  return changing(runtime, [&] {
    require(!transport || deadline_ms > 0, "A server's deadline must be above 0 milliseconds.");
    const auto post = [=](const std::string& request, double within_ms, std::string& reply) {
      const char* answer = transport(user, request.c_str(), within_ms);
      reply = text_of(answer);
      return answer != nullptr;
    };
    runtime->core.remote = transport ? rt::Remote{post, deadline_ms, text_of(family)} : rt::Remote{};
  });
}
