// The class TiltyardRuntime, which plays a shipped monster in Godot 4 through the C interface.
#include <tiltyard.h>

#include <algorithm>
#include <iterator>

#include "variant.hpp"

namespace tiltyard::godot {
namespace {

constexpr const char* kClass = "TiltyardRuntime";
GDExtensionClassLibraryPtr library;

using Arguments = const Variant* const*;

class Runtime {
 public:
  Runtime() {
    const auto keep = [](void* line, const char* text) { *static_cast<std::string*>(line) = text; };
    tiltyard_set_telemetry(runtime_, keep, &telemetry_);
  }
  Runtime(const Runtime&) = delete;
  ~Runtime() { tiltyard_destroy(runtime_); }

  // load_bundle(read, trusted_key)
  Variant load_bundle(Arguments given) {
    Files files{*given[0], {}};
    return problem(trust(*given[1]) && tiltyard_load_from(runtime_, read_file, &files) == TILTYARD_OK);
  }

  // follow(read, trusted_key, player_id)
  Variant follow(Arguments given) {
    Files files{*given[0], {}};
    const std::string player = given[2]->text();
    return problem(trust(*given[1]) && tiltyard_follow_from(runtime_, read_file, &files, player.c_str()) == TILTYARD_OK);
  }

  // begin(level)
  Variant begin(Arguments given) {
    const auto level = static_cast<float>(given[0]->number());
    return Variant(checked(tiltyard_begin(runtime_, nullptr, &level, 0)));
  }

  // decide(npc, own, entities, legal)
  Variant decide(Arguments given) {
    std::vector<float> own, entities;
    std::vector<bool> flags;
    given[1]->append_numbers(own);
    given[2]->append_numbers(entities, 2);
    given[3]->append_numbers(flags);
    const std::vector<std::uint8_t> legal(flags.begin(), flags.end());
    const tiltyard_state state{whole(*given[0]), own.data(),   own.size(),  entities.data(),
                               entities.size(),  legal.data(), legal.size()};
    std::int32_t action = TILTYARD_NO_ACTION;
    checked(tiltyard_decide(runtime_, &state, 1, &action));
    return Variant(action);
  }

  // end(npc, outcome)
  Variant end(Arguments given) {
    static const std::string outcomes[] = {"won", "died", "lost", "draw", "left"};
    const auto* outcome = std::find(std::begin(outcomes), std::end(outcomes), given[1]->text());
    if (outcome == std::end(outcomes)) throw std::invalid_argument("An outcome is won, died, lost, draw or left.");
    telemetry_.clear();
    checked(tiltyard_end(runtime_, whole(*given[0]), static_cast<std::int32_t>(outcome - outcomes), nullptr, nullptr));
    return Variant(telemetry_);
  }

 private:
  struct Files {
    const Variant& read;  // a Callable from a file's name to its bytes
    std::string last;
  };

  static const void* read_file(void* user, const char* name, std::size_t* size) {
    auto& files = *static_cast<Files*>(user);
    const Variant path{std::string(name)};
    files.last = files.read.call("call", &path).bytes();
    *size = files.last.size();
    return files.last.empty() ? nullptr : files.last.data();  // Godot reads a missing file as empty.
  }

  static std::int32_t whole(const Variant& value) {
    return static_cast<std::int32_t>(std::min(2147483647.0, std::max(-1.0, value.number())));
  }

  bool trust(const Variant& key) { return tiltyard_trust(runtime_, key.text().c_str(), 0) == TILTYARD_OK; }
  Variant problem(bool is_fine) { return Variant(std::string(is_fine ? "" : tiltyard_error(runtime_))); }

  std::int32_t checked(std::int32_t result) {
    if (result < 0) throw std::invalid_argument(tiltyard_error(runtime_));
    return result;
  }

  tiltyard_runtime* runtime_ = tiltyard_create();
  std::string telemetry_;
};

struct Method {
  const char* name;
  int arguments;
  Variant (Runtime::*run)(Arguments);
};

Method methods[] = {
    {"load_bundle", 2, &Runtime::load_bundle}, {"follow", 3, &Runtime::follow}, {"begin", 1, &Runtime::begin},
    {"decide", 4, &Runtime::decide},           {"end", 2, &Runtime::end},
};

// A call that fails prints why in Godot's output, and returns null.
void call_method(void* which, void* self, const GDExtensionConstVariantPtr* given, GDExtensionInt count, void* result,
                 GDExtensionCallError* error) {
  const auto& method = *static_cast<Method*>(which);
  if (count != method.arguments) {
    const bool has_few = count < method.arguments;
    error->error = has_few ? GDEXTENSION_CALL_ERROR_TOO_FEW_ARGUMENTS : GDEXTENSION_CALL_ERROR_TOO_MANY_ARGUMENTS;
    error->expected = method.arguments;
    return;
  }
  try {
    (static_cast<Runtime*>(self)->*method.run)(reinterpret_cast<Arguments>(given)).copy_to(result);
  } catch (const std::exception& failure) {
    GODOT(PrintError, print_error)(failure.what(), method.name, __FILE__, __LINE__, true);
  }
}

void register_method(const Name& owner, Method& method) {
  Name name(method.name), nameless("");
  void* no_hint = nullptr;  // an empty String
  constexpr std::uint32_t kAnyType = 1 << 17;  // PROPERTY_USAGE_NIL_IS_VARIANT
  GDExtensionPropertyInfo result{GDEXTENSION_VARIANT_TYPE_NIL, &nameless, &nameless, 0, &no_hint, kAnyType};
  GDExtensionClassMethodInfo info{};
  info.name = &name;
  info.method_userdata = &method;
  info.call_func = call_method;
  info.method_flags = GDEXTENSION_METHOD_FLAG_NORMAL | GDEXTENSION_METHOD_FLAG_VARARG;
  info.has_return_value = true;
  info.return_value_info = &result;
  GODOT(ClassdbRegisterExtensionClassMethod, classdb_register_extension_class_method)(library, &owner, &info);
}

void initialise(void*, GDExtensionInitializationLevel level) {
  if (level != GDEXTENSION_INITIALIZATION_SCENE) return;
  GDExtensionClassCreationInfo2 info{};
  info.is_exposed = true;
  info.create_instance_func = [](void*) {
    Name name(kClass), parent("RefCounted");
    void* object = GODOT(ClassdbConstructObject, classdb_construct_object)(&parent);
    GODOT(ObjectSetInstance, object_set_instance)(object, &name, new Runtime);
    return object;
  };
  info.free_instance_func = [](void*, void* self) { delete static_cast<Runtime*>(self); };
  Name name(kClass), parent("RefCounted");
  GODOT(ClassdbRegisterExtensionClass2, classdb_register_extension_class2)(library, &name, &parent, &info);
  for (Method& method : methods) register_method(name, method);
}

void deinitialise(void*, GDExtensionInitializationLevel level) {
  if (level != GDEXTENSION_INITIALIZATION_SCENE) return;
  Name name(kClass);
  GODOT(ClassdbUnregisterExtensionClass, classdb_unregister_extension_class)(library, &name);
}

}  // namespace
}  // namespace tiltyard::godot

extern "C" TILTYARD_API GDExtensionBool tiltyard_godot_init(GDExtensionInterfaceGetProcAddress find_function,
                                                            GDExtensionClassLibraryPtr library,
                                                            GDExtensionInitialization* plan) {
  namespace ours = tiltyard::godot;
  ours::find_function = find_function;
  ours::library = library;
  *plan = {GDEXTENSION_INITIALIZATION_SCENE, nullptr, ours::initialise, ours::deinitialise};
  return true;
}
