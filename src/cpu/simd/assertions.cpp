// In a debug or sanitized build, Highway's headers check their arguments, and report through a
// function of its library. Tenon does not link that library.

#include <hwy/base.h>

#if HWY_IS_DEBUG_BUILD

#include <cstdio>
#include <cstdlib>

void hwy::Abort(const char* file, int line, const char* /*format*/, ...) {
  std::fprintf(stderr, "%s:%d: an assertion of Highway's has failed\n", file, line);
  std::abort();
}

#endif
