// The widest vectors of the instruction set being compiled. For *_loops.cpp only.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define UNROLLED _Pragma("GCC unroll 16")

namespace hod {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Words = unsigned __attribute__((vector_size(sizeof(Floats))));
using Shorts = unsigned short __attribute__((vector_size(sizeof(Floats))));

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

using FourInts = int __attribute__((vector_size(4 * sizeof(int))));

static inline FourInts load_four(const int* from) { return load<FourInts>(from); }

static inline FourInts load_four(const unsigned short* from) {
#if defined(__AVX2__)
  return FourInts(_mm_cvtepu16_epi32(_mm_loadl_epi64((const __m128i*)from)));
#elif defined(__x86_64__)
  return FourInts(_mm_unpacklo_epi16(_mm_loadl_epi64((const __m128i*)from), __m128i{}));
#elif defined(__aarch64__)
  return FourInts(vmovl_u16(vld1_u16(from)));
#else
  return FourInts{from[0], from[1], from[2], from[3]};
#endif
}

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

// In each lane, the dot product of two bytes from 0 to 127 with two signed bytes.
static inline Shorts byte_products(Shorts small, Shorts signs) {
#if defined(__AVX512F__)
  return Shorts(_mm512_maddubs_epi16(__m512i(small), __m512i(signs)));
#elif defined(__AVX2__)
  return Shorts(_mm256_maddubs_epi16(__m256i(small), __m256i(signs)));
#else
  using Signed = short __attribute__((vector_size(sizeof(Shorts))));
  return (small & 255) * Shorts(Signed(signs << 8) >> 8) +
         (small >> 8) * Shorts(Signed(signs) >> 8);
#endif
}

// Or GCC, which takes loads for free, would load it again for each use.
static inline void keep_in_register([[maybe_unused]] Shorts& vector) {
#ifdef __AVX2__
  asm("" : "+v"(vector));
#endif
}

// `b` where either is NaN.
template <class Vector>
static inline Vector lesser(Vector a, Vector b) {
  return a < b ? a : b;
}

static inline int least_lane(Shorts lanes) {
#if defined(__AVX2__)
#if defined(__AVX512F__)
  const __m256i half = _mm256_min_epu16(load<__m256i>(&lanes), load<__m256i>((char*)&lanes + 32));
#else
  const __m256i half = __m256i(lanes);
#endif
  const __m128i quarter =
      _mm_min_epu16(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
  return _mm_cvtsi128_si32(_mm_minpos_epu16(quarter)) & 0xffff;
#elif defined(__aarch64__)
  return vminvq_u16(lanes);
#else
  int least = lanes[0];
  for (int lane = 1; lane < 2 * kLanes; ++lane) least = lanes[lane] < least ? lanes[lane] : least;
  return least;
#endif
}

}  // namespace hod
