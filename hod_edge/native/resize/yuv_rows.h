// A row of YUV as RGB, in steps that the compiler vectorises. For resize_loops.cpp only.
//
// The six bytes of two pixels are three pairs: RG, BR and GB. Each kind is written to its own third
// of the row, so all lanes are 16 bits wide and nothing is shuffled until the rows are blended.
#pragma once

#include "native/resize/resize.h"

namespace hod {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
using BytePair = uint16_t;

constexpr ptrdiff_t kCacheLine = 64;
constexpr int kRowsAhead = 2;

// `right` is the distance from the left pixel's Y to the right one's.
__attribute__((always_inline)) inline void convert_pairs(
    const uint8_t* y, const uint8_t* u, const uint8_t* v, ptrdiff_t right, ptrdiff_t chroma_step,
    ptrdiff_t pairs, const YuvMatrix matrix, BytePair* __restrict rg, BytePair* __restrict br,
    BytePair* __restrict gb) {
  for (ptrdiff_t i = 0; i < pairs; ++i) {
    const Chroma chroma = chroma_of(u[i * chroma_step], v[i * chroma_step], matrix);
    const short first = luma_of(y[2 * i * right], matrix);
    const short second = luma_of(y[(2 * i + 1) * right], matrix);
    rg[i] = clipped(first + chroma.red) | clipped(first + chroma.green) << 8;
    br[i] = clipped(first + chroma.blue) | clipped(second + chroma.red) << 8;
    gb[i] = clipped(second + chroma.green) | clipped(second + chroma.blue) << 8;
  }
}

void prefetch(const uint8_t* row, ptrdiff_t ahead, ptrdiff_t bytes) {
  for (ptrdiff_t i = 0; i < bytes; i += kCacheLine)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(row) + ahead + i));
}

// Every pair of pixels that the window touches. A third of `out` holds `third` of them.
void convert_row(const YuvImage& image, int row, ptrdiff_t third, uint8_t* out) {
  const ptrdiff_t luma_step = image.y.pixel_step, chroma_step = image.u.pixel_step;
  const ptrdiff_t luma_row = image.top + row, chroma_row = luma_row >> image.row_shift;
  const ptrdiff_t first = image.left / 2, end = image.left + image.width, pairs = end / 2 - first;
  const uint8_t* y = image.y.data + luma_row * image.y.row_step + 2 * first * luma_step;
  const uint8_t* u = image.u.data + chroma_row * image.u.row_step + first * chroma_step;
  const uint8_t* v = image.v.data + chroma_row * image.v.row_step + first * chroma_step;

  prefetch(y, kRowsAhead * image.y.row_step, 2 * pairs * luma_step);
  if (luma_step == 1) prefetch(row % 2 ? u : v, kRowsAhead * image.u.row_step, pairs * chroma_step);

  BytePair *rg = reinterpret_cast<BytePair*>(out), *br = rg + third, *gb = br + third;
  // Constant steps, and samples known to be neighbours, become whole vector loads.
  if (luma_step == 1 && chroma_step == 1)
    convert_pairs(y, u, v, 1, 1, pairs, image.matrix, rg, br, gb);
  else if (luma_step == 1)
    convert_pairs(y, u, u + 1, 1, 2, pairs, image.matrix, rg, br, gb);
  else
    convert_pairs(y, y + 1, y + 3, 2, 4, pairs, image.matrix, rg, br, gb);
  if (end % 2)  // the frame may end before this pair's right pixel
    convert_pairs(y + 2 * pairs * luma_step, u + pairs * chroma_step, v + pairs * chroma_step, 0, 0,
                  1, image.matrix, rg + pairs, br + pairs, gb + pairs);
}

// From the three thirds to packed RGB, of bytes or of their sums.
template <class Sample>
void interleave(const Sample* __restrict thirds, ptrdiff_t third, Sample* __restrict packed) {
  for (ptrdiff_t i = 0; i < third; ++i)
    for (int kind = 0; kind < 3; ++kind)
      __builtin_memcpy(packed + 6 * i + 2 * kind, thirds + 2 * (kind * third + i),
                       2 * sizeof(Sample));
}

}  // namespace
}  // namespace hod
