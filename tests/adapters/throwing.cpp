// A game whose callbacks throw. It prints what the C interface makes of each exception.
#include <cstdio>
#include <new>

#include "tiltyard.h"

struct Full : std::exception {
  const char* what() const noexcept override { return "The disk is full."; }
};

int main() {
  const tiltyard_reader readers[] = {
      [](void*, const char*, size_t*) -> const void* { throw Full(); },
      [](void*, const char*, size_t*) -> const void* { throw std::bad_alloc(); },
      [](void*, const char*, size_t*) -> const void* { throw 7; },
  };
  tiltyard_runtime* runtime = tiltyard_create();
  tiltyard_trust(runtime, nullptr, 1);
  for (tiltyard_reader reader : readers) {
    const int status = tiltyard_load_from(runtime, reader, nullptr);
    std::printf("%d %s\n", status, tiltyard_error(runtime));
  }
  return tiltyard_destroy(runtime);
}
