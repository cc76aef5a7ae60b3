// The rows again, rounded to a grid of bytes, in which a multiply-add covers four times as many.
//
// Rounding moves a point by a known distance, so the least gap on the grid bounds a block's true
// gaps from below. It only chooses the blocks that are scanned, and so changes no result.
#pragma once

#include <cstdint>

namespace hod {

// In steps of the grid, from its centre. With rounding, in up to kMostCoarseDim dimensions, they
// keep half of any squared gap within 16 bits.
constexpr float kRowReach = 150, kQueryReach = 190;
constexpr int kMostCoarseDim = 256;

// Two dimensions of a block's 64 rows, each from 0 to 127, or one 16-bit number for each row.
struct alignas(64) PairColumn {
  uint16_t values[64];
};

struct Grid {
  int dim;
  float step;
  const float* centre;
};

struct CoarseBank {
  Grid grid;
  float row_error;           // the furthest that rounding moved a row
  const int32_t* lowest;     // for each dimension, the coordinate that is stored as 0
  const PairColumn* blocks;  // each: half of every row's squared length, then pairs of dimensions
};

// Writes a grid point within about kQueryReach, and returns a bound on its distance from `point`.
static inline float snap(Grid grid, const float* __restrict point, int32_t* __restrict snapped) {
  const float scale = 1 / grid.step;
  float length = 0, error = 0;
#pragma omp simd reduction(+ : length)
  for (int d = 0; d < grid.dim; ++d) {
    const float steps = (point[d] - grid.centre[d]) * scale;
    length += steps * steps;
  }
  length = __builtin_sqrtf(length);
  const float shrink = length > kQueryReach ? kQueryReach / length : 1;
#pragma omp simd reduction(+ : error)
  for (int d = 0; d < grid.dim; ++d) {
    const float steps = (point[d] - grid.centre[d]) * scale;
    const int32_t rounded = int32_t(steps * shrink + 256.5f) - 256;
    snapped[d] = rounded < -127 ? -127 : rounded > 127 ? 127 : rounded;
    error += (steps - snapped[d]) * (steps - snapped[d]);
  }
  // Widened by far more than float32 can be wrong by, here and in the scan.
  return (1.001f * __builtin_sqrtf(error) + 0.01f) * grid.step;
}

}  // namespace hod
