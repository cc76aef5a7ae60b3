// The widest float vector of the instruction set being compiled. For *_loops.cpp only.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace hod {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

template <class Vector>
static inline Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
static inline void store(void* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

static inline Floats broadcast(float value) { return value - Floats{}; }

// Bit i says whether a[i] <= b[i], which is false for a NaN.
static inline unsigned at_most(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ));
#elif defined(__x86_64__)
  return _mm_movemask_ps(_mm_cmple_ps(a, b));
#elif defined(__aarch64__)
  return vaddvq_u32(vcleq_f32(a, b) & uint32x4_t{1, 2, 4, 8});
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= unsigned(a[lane] <= b[lane]) << lane;
  return bits;
#endif
}

}  // namespace hod
