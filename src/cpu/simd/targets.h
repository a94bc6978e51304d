#pragma once

// Which of Highway's targets are compiled, and how an Isa picks one. Include it before any of
// Highway's headers. Only those headers are used: Highway's own dispatch needs its shared library.

// A file of plain loops defines TENON_SKIPS_SSE4, since its baseline is vectorised with SSE2.
#if defined(TENON_SKIPS_SSE4)
#define TENON_SSE4_TARGET 0
#define TENON_BELOW_AVX2(isa, function) HWY_NAMESPACE::function
#else
#define TENON_SSE4_TARGET HWY_SSE4
#define TENON_BELOW_AVX2(isa, function) \
  ((isa) == Isa::sse4 ? N_SSE4::function : HWY_NAMESPACE::function)
#endif

#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | TENON_SSE4_TARGET | HWY_EMU128 | HWY_SCALAR))
#define HWY_COMPILE_ALL_ATTAINABLE
#elif defined(__wasm__) && defined(TENON_NEEDS_FLOAT64)
// Highway 1.0 has no float64 there. The compiler vectorises its emulation.
#define HWY_COMPILE_ONLY_EMU128
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

#include <hwy/detect_targets.h>

#include "base/os/processor.h"

/// `function` in the namespace of the target that matches `isa`.
#if defined(__x86_64__)
#define TENON_FOR_ISA(isa, function)       \
  ((isa) >= Isa::avx512 ? N_AVX3::function \
   : (isa) >= Isa::avx2 ? N_AVX2::function \
                        : TENON_BELOW_AVX2(isa, function))
#else
#define TENON_FOR_ISA(isa, function) (static_cast<void>(isa), HWY_NAMESPACE::function)
#endif
