// lanes.hpp with the macros of MSVC, whose target is given on the command line.
#include <cmath>
#include <cstdio>
#include <cstring>
#ifdef HAS_SSE
#include <emmintrin.h>
#endif

#undef __GNUC__
#undef __clang__
#undef __x86_64__
#undef __linux__
#define __forceinline inline

#include "tiltyard/lanes.hpp"

int main() {
  using namespace tiltyard::runtime;
  const float one[8] = {1, -2, 0, 4, 5, 0, 7, 8}, other[8] = {1, 1, 1, NAN}, ones[8] = {1, 1, 1, 1, 1, 1, 1, 2};
  float found[4];
  Lanes<4> sum, lanes;
  sum.load(other);
  sum.add(3, lanes.load(one));
  sum.rectify();
  sum.store(found);
  std::printf("%g %g %g %g, %g,", found[0], found[1], found[2], found[3], dot<4>(one, ones, 8));
  int places[12];
  for (int *at = places, *end = list_used(one, 7, places); at < end; ++at) std::printf(" %d", *at);
}
