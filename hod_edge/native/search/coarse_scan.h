// The least gap on the grid, from each query to each block. For scan_loops.cpp only.
//
// Half a squared gap is |r|^2 / 2 - q.r + |q|^2 / 2. Its terms are summed modulo 2^16, which is
// exact because the result fits.
#pragma once

#include "native/search/scan.h"
#include "native/simd.h"

namespace hod {
namespace {

constexpr int kShortVectors = kBlockRows / (2 * kLanes);

// Queries that share each load of a column.
constexpr int kCoarseQueries = kLanes == 16 ? 4 : 2;
static_assert(kTileQueries % kCoarseQueries == 0);

struct CoarseQuery {
  // Minus the coordinates, as signed bytes. Each pair is there twice: x86 can broadcast 32 bits as
  // it loads them, but not 16.
  uint32_t pairs[kMostCoarseDim / 2];
  uint16_t own_terms;
};

// Returns how far rounding moved the point.
float prepare(const CoarseBank& coarse, const float* point, CoarseQuery& query) {
  const int dim = coarse.grid.dim;
  int32_t snapped[kMostCoarseDim + 1];
  const float error = snap(coarse.grid, point, snapped);
  snapped[dim] = 0;
  int32_t length = 0, shift = 0;
  for (int d = 0; d < dim; ++d)
    length += snapped[d] * snapped[d], shift += snapped[d] * coarse.lowest[d];
  // Both halves of squared lengths are rounded down, and the 1 keeps the sum from going below 0.
  query.own_terms = uint16_t(length / 2 - shift + 1);
  for (int pair = 0; pair < (dim + 1) / 2; ++pair)
    query.pairs[pair] =
        ((-snapped[2 * pair] & 255) | (-snapped[2 * pair + 1] & 255) << 8) * 0x10001u;
  return error;
}

[[gnu::always_inline]] inline void least_half_gaps(const PairColumn* block, int pairs,
                                                   const CoarseQuery* queries,
                                                   int (&least)[kCoarseQueries]) {
  const auto part = [&](int column, int vector) {
    return load<Shorts>(block[column].values + vector * 2 * kLanes);
  };
  Shorts sums[kCoarseQueries][kShortVectors];
  UNROLLED for (int q = 0; q < kCoarseQueries; ++q)
    UNROLLED for (int v = 0; v < kShortVectors; ++v) sums[q][v] = part(0, v) + queries[q].own_terms;
#pragma GCC unroll 2
  for (int pair = 0; pair < pairs; ++pair)
    UNROLLED for (int v = 0; v < kShortVectors; ++v) {
      Shorts rows = part(1 + pair, v);
      keep_in_register(rows);
      UNROLLED for (int q = 0; q < kCoarseQueries; ++q)
        sums[q][v] += byte_products(rows, Shorts(queries[q].pairs[pair] + Words{}));
    }
  UNROLLED for (int q = 0; q < kCoarseQueries; ++q) {
    Shorts lower = sums[q][0];
    UNROLLED for (int v = 1; v < kShortVectors; ++v) lower = lesser(lower, sums[q][v]);
    least[q] = least_lane(lower);
  }
}

// Fills each query's block_gaps, and its entry of `errors` with a bound on their error.
void measure_coarsely(const Bank& bank, const Query* queries, int count, float* errors) {
  const CoarseBank& coarse = *bank.coarse;
  const int pairs = (bank.dim + 1) / 2;
  const float unit = 2 * coarse.grid.step * coarse.grid.step;
  CoarseQuery prepared[kTileQueries];
  for (int q = 0; q < count; ++q)
    errors[q] = coarse.row_error + prepare(coarse, queries[q].point, prepared[q]);
  for (int q = count; q % kCoarseQueries; ++q) prepared[q] = prepared[0];

  for (size_t block = 0; block < bank.block_count; ++block)
    for (int first = 0; first < count; first += kCoarseQueries) {
      int least[kCoarseQueries];
      least_half_gaps(coarse.blocks + block * (1 + pairs), pairs, prepared + first, least);
      UNROLLED for (int q = 0; q < kCoarseQueries; ++q)
        if (first + q < count)
          queries[first + q].block_gaps[block / kBlockRows].values[block % kBlockRows] =
              unit * (least[q] - 1);
    }
}

}  // namespace
}  // namespace hod
