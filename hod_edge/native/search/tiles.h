// What the CUDA searches share: their argument, the bank's layout, and the arithmetic on a tile.
// Compiled per DIM and QUERIES, the number of queries that a thread measures its rows against.
#pragma once

#include "native/search/lorentz.h"

namespace hod {

constexpr int kWarp = 32;
constexpr int kWidth = (DIM + 3) / 4 * 4;  // padded with zeros, which add nothing to a distance
constexpr Neighbour kNobody = ~Neighbour(0);

// What one 128-bit load brings.
template <class T>
struct alignas(16) Quad {
  T of[4];
};

// 128 rows by column, a quad of them per lane. Rows past the bank's end weigh NaN.
struct Tile {
  Quad<float> coordinates[kWidth][kWarp], weights[kWarp];
  Quad<unsigned> rows[kWarp];
};

// Its axes are the columns from `first_axis` up to `end_axis`.
struct Cluster {
  float radius, slope, floor;
  int first_axis, end_axis;
};

// What the warps that share a query in closest.cu have found so far. All ones between launches.
struct Tally {
  Neighbour least;
  int reports;
};

// Floors and the cap count from the `lowest` floor, since bits order only floats from 0 up.
struct Search {
  const Tile* bank;
  const float* heads;     // (queries, DIM), or (queries, DIM - 1) if there are clusters
  const float* features;  // (queries, rank)
  const Cluster* clusters;
  const float* means;  // (cluster_count, rank)
  const float* axes;   // (rank, axis_count)
  Tally* tallies;      // (queries,)
  Neighbour* found;    // (queries, k), with NaN distances for a query that is out of range
  double sqrt_curvature, max_norm;
  int quads, queries, k, rank, cluster_count, axis_count;
  float growth, cap, lowest;
};

using Points = Quad<float>[QUERIES][kWidth / 4];

// `to_ball` by kLanes neighbouring lanes, of which this is `lane`. All get the weight, which is
// NaN for a query that is out of range.
template <int kLanes, class Read>
HOD_SHARED float place_query(const Search& search, Read tangent_at, int lane, Quad<float>* quads) {
  float* point = reinterpret_cast<float*>(quads);
  double square = 0;
#pragma unroll 16
  for (int d = lane; d < kWidth; d += kLanes) {
    const float value = point[d] = d < DIM ? tangent_at(d) : 0;
    square += double(value) * value;
  }
  for (int lanes = kLanes / 2; lanes > 0; lanes /= 2) square += __shfl_xor_sync(~0u, square, lanes);
  const bool sound = square <= search.max_norm * search.max_norm;
  const Ball ball = ball_of(sound ? square : 0, search.sqrt_curvature);
  for (int d = lane; d < DIM; d += kLanes) point[d] = sound ? float(ball.scale * point[d]) : 0;
  return sound ? ball.weight : __int_as_float(-1);
}

// One lane's four rows, against every query.
struct Measured {
  float gaps[QUERIES][4];
  Quad<float> weights;
  Quad<unsigned> rows;
};

// kUnroll loads are in flight at once, for threads that have too little else to hide one behind.
template <int kUnroll>
HOD_SHARED Measured measure(const Tile& tile, int lane, const Points& points) {
  Measured quad = {{}, tile.weights[lane], tile.rows[lane]};
#pragma unroll kUnroll
  for (int d = 0; d < kWidth / 4; ++d) {
    Quad<float> columns[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) columns[j] = tile.coordinates[4 * d + j][lane];
#pragma unroll
    for (int q = 0; q < QUERIES; ++q) {
      // Only a fence for the compiler, which would load all 16 points at once and spill.
      if (q == 8) __syncwarp(__activemask());
      const Quad<float> point = points[q][d];
#pragma unroll
      for (int j = 0; j < 4; ++j)
#pragma unroll
        for (int r = 0; r < 4; ++r)
          quad.gaps[q][r] = add_squared_gap(quad.gaps[q][r], columns[j].of[r], point.of[j]);
    }
  }
  return quad;
}

// As an integer, the NaN of a row past the bank's end is above every key.
HOD_SHARED Neighbour entry_of(const Measured& quad, int q, int r) {
  return make_neighbour(ranking_key(quad.gaps[q][r], quad.weights.of[r]), quad.rows.of[r]);
}

HOD_SHARED Neighbour least_of(const Measured& quad, int q) {
  return min(min(entry_of(quad, q, 0), entry_of(quad, q, 1)),
             min(entry_of(quad, q, 2), entry_of(quad, q, 3)));
}

HOD_SHARED Neighbour with_distance(const Search& search, Neighbour entry, float query_weight) {
  const float distance = key_to_distance(value_of(entry), query_weight, search.sqrt_curvature);
  return make_neighbour(distance, row_of(entry));
}

}  // namespace hod
