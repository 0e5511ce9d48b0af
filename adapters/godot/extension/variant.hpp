// Godot 4's values, through its C interface, so that the extension needs no godot-cpp.
#pragma once

#include <gdextension_interface.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace tiltyard::godot {

inline GDExtensionInterfaceGetProcAddress find_function;

// Gives one of the engine's functions, which is looked up once.
#define GODOT(Type, name)                                                                         \
  ([] {                                                                                           \
    static const auto found = reinterpret_cast<GDExtensionInterface##Type>(find_function(#name)); \
    return found;                                                                                 \
  }())

// A StringName, by which the engine knows a class or a method.
struct Name {
  void* handle = nullptr;
  explicit Name(const char* text) {
    GODOT(StringNameNewWithLatin1Chars, string_name_new_with_latin1_chars)(this, text, false);
  }
  Name(const Name&) = delete;
  ~Name() { GODOT(VariantGetPtrDestructor, variant_get_ptr_destructor)(GDEXTENSION_VARIANT_TYPE_STRING_NAME)(this); }
};

// A value that the engine is given the address of. All zeros is null.
class Variant {
 public:
  Variant() = default;
  Variant(const Variant& other) { other.copy_to(this); }
  Variant& operator=(const Variant&) = delete;
  ~Variant() { GODOT(VariantDestroy, variant_destroy)(this); }

  explicit Variant(std::int64_t number) { make(GDEXTENSION_VARIANT_TYPE_INT, &number); }

  explicit Variant(const std::string& text) {
    void* string = nullptr;
    GODOT(StringNewWithUtf8Chars, string_new_with_utf8_chars)(&string, text.c_str());
    make(GDEXTENSION_VARIANT_TYPE_STRING, &string);
    destroy(GDEXTENSION_VARIANT_TYPE_STRING, &string);
  }

  void copy_to(void* place) const { GODOT(VariantNewCopy, variant_new_copy)(place, this); }
  GDExtensionVariantType type() const { return GODOT(VariantGetType, variant_get_type)(this); }

  double number() const {
    if (type() == GDEXTENSION_VARIANT_TYPE_BOOL) return GODOT(VariantBooleanize, variant_booleanize)(this);
    if (type() == GDEXTENSION_VARIANT_TYPE_INT) {
      std::int64_t whole = 0;
      read(GDEXTENSION_VARIANT_TYPE_INT, &whole);
      return static_cast<double>(whole);
    }
    double value = 0;
    read(GDEXTENSION_VARIANT_TYPE_FLOAT, &value);
    return value;
  }

  std::string text() const {
    void* string = nullptr;
    read(GDEXTENSION_VARIANT_TYPE_STRING, &string);
    const auto write = GODOT(StringToUtf8Chars, string_to_utf8_chars);
    std::string text(write(&string, nullptr, 0), '\0');
    write(&string, text.data(), text.size());
    destroy(GDEXTENSION_VARIANT_TYPE_STRING, &string);
    return text;
  }

  std::string bytes() const {
    void* array[2] = {};
    read(GDEXTENSION_VARIANT_TYPE_PACKED_BYTE_ARRAY, array);
    std::string bytes;
    if (const auto count = size()) {
      const auto* first = GODOT(PackedByteArrayOperatorIndexConst, packed_byte_array_operator_index_const)(array, 0);
      bytes.assign(first, first + count);
    }
    destroy(GDEXTENSION_VARIANT_TYPE_PACKED_BYTE_ARRAY, array);
    return bytes;
  }

  // Appends the numbers of an array. With a `depth` of 2, it is an array of arrays.
  template <class Number>
  void append_numbers(std::vector<Number>& numbers, int depth = 1) const {
    if (depth == 0) return numbers.push_back(static_cast<Number>(number()));
    for (std::int64_t index = 0, count = size(); index < count; ++index) {
      Variant item;
      GDExtensionBool is_valid, is_outside;
      GODOT(VariantGetIndexed, variant_get_indexed)(this, index, &item, &is_valid, &is_outside);
      item.append_numbers(numbers, depth - 1);
    }
  }

  Variant call(const char* method, const Variant* argument = nullptr) const {
    Variant result;
    Name name(method);
    GDExtensionCallError error{};
    const void* arguments[] = {argument};
    GODOT(VariantCall, variant_call)(const_cast<Variant*>(this), &name, arguments, argument != nullptr, &result, &error);
    if (error.error != GDEXTENSION_CALL_OK) throw std::invalid_argument("An argument has the wrong type.");
    return result;
  }

 private:
  std::int64_t size() const { return static_cast<std::int64_t>(call("size").number()); }

  void make(GDExtensionVariantType kind, void* value) {
    GODOT(GetVariantFromTypeConstructor, get_variant_from_type_constructor)(kind)(this, value);
  }

  void read(GDExtensionVariantType kind, void* value) const {
    if (type() != kind) throw std::invalid_argument("An argument has the wrong type.");
    GODOT(GetVariantToTypeConstructor, get_variant_to_type_constructor)(kind)(value, const_cast<Variant*>(this));
  }

  static void destroy(GDExtensionVariantType kind, void* value) {
    GODOT(VariantGetPtrDestructor, variant_get_ptr_destructor)(kind)(value);
  }

  std::uint64_t storage_[5] = {};  // This is enough for an engine with double precision too.
};

}  // namespace tiltyard::godot
