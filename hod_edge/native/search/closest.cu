// The single nearest row to each of a few hundred queries, such as a frame's patches.
//
// With so few, nearest.cu would have every multiprocessor of a large GPU read the whole bank. Here
// a warp measures one tile against QUERIES queries, and the warps of a block share their tile.
// Each reports to its queries' tallies, and whichever reports last writes the answer.
#include "native/search/tiles.h"

namespace hod {

constexpr int kLanes = kWarp / QUERIES;  // that place one query and report on it

// Lane l gets the least entry of query l / kLanes, over the whole warp.
HOD_SHARED Neighbour least_in_warp(const Measured& quad, int lane) {
  Neighbour least[QUERIES];
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) least[q] = least_of(quad, q);
  // Partners swap halves of their queries until each has one left.
#pragma unroll
  for (int lanes = kWarp / 2; lanes >= kLanes; lanes /= 2) {
    const bool upper = lane & lanes;
#pragma unroll
    for (int q = 0; q < lanes / kLanes; ++q) {
      const Neighbour low = least[q], high = least[q + lanes / kLanes];
      least[q] = min(upper ? high : low, __shfl_xor_sync(~0u, upper ? low : high, lanes));
    }
  }
  for (int lanes = kLanes / 2; lanes > 0; lanes /= 2)
    least[0] = min(least[0], __shfl_xor_sync(~0u, least[0], lanes));
  return least[0];
}

HOD_SHARED void report(const Search& search, int query, Neighbour least, float weight, int tiles) {
  Tally& tally = search.tallies[query];
  atomicMin(&tally.least, least);
  __threadfence();
  if (atomicAdd(&tally.reports, 1) + 2 < tiles) return;  // counting from -1
  __threadfence();
  atomicExch(&tally.reports, -1);
  search.found[query] = with_distance(search, atomicExch(&tally.least, kNobody), weight);
}

}  // namespace hod

extern "C" __global__ void __launch_bounds__(THREADS) closest(hod::Search search) {
  using namespace hod;
  __shared__ Points of_warps[THREADS / kWarp];
  Points& points = of_warps[threadIdx.x / kWarp];
  const int warp = (blockIdx.x * THREADS + threadIdx.x) / kWarp, lane = threadIdx.x % kWarp;
  const int groups = (search.queries + QUERIES - 1) / QUERIES, tile = warp / groups;
  const int tiles = (search.quads + kWarp - 1) / kWarp;
  if (tile >= tiles) return;

  const int query = warp % groups * QUERIES + lane / kLanes;
  const float* head = search.heads + min(query, search.queries - 1) * DIM;
  const auto tangent_at = [&](int d) { return head[d]; };
  const float weight = place_query<kLanes>(search, tangent_at, lane % kLanes, points[lane / kLanes]);
  __syncwarp();
  const Neighbour least = least_in_warp(measure<4>(search.bank[tile], lane, points), lane);
  if (lane % kLanes == 0 && query < search.queries) report(search, query, least, weight, tiles);
  __syncwarp();
}
