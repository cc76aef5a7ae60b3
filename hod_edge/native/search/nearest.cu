// Exact Lorentz KNN in one launch: the novelty coordinate, distances, selection and sorting.
//
// A block owns QUERIES queries and streams the bank past them. Distances live in registers, and
// only those under a query's k-th best so far reach its list in shared memory. The bank is stored
// shuffled, so whatever has been seen is a fair sample: a stage of g times as many rows adds about
// g * k entries. Stages therefore grow geometrically, and the lists are sorted only between them.
//
// Compiled per DIM, QUERIES, THREADS and CAPACITY (of a list). index_cuda.py chooses them.
#include "native/search/tiles.h"

namespace hod {

constexpr int kUnroll = QUERIES == 1 ? 4 : 1;
constexpr int kLanes = THREADS / QUERIES < kWarp ? THREADS / QUERIES : kWarp;  // that place a query
constexpr int kRowsOfLane = 4 * THREADS / kWarp;  // when every thread has one quad

static_assert((CAPACITY & (CAPACITY - 1)) == 0, "a bitonic sort needs a power of two");
static_assert(THREADS % kWarp == 0 && QUERIES * kLanes % kWarp == 0, "whole warps");

struct Block {
  Points points;
  Neighbour lists[QUERIES][CAPACITY], cutoffs[QUERIES], of_lanes[kWarp];
  int counts[QUERIES];
  int novelties[QUERIES];  // a float's bits, for atomicMin
  float weights[QUERIES];
};

// The last block's spare places repeat the last query.
HOD_SHARED long long query_at(const Search& search, int q) {
  return min(int(blockIdx.x) * QUERIES + q, search.queries - 1);
}

// |d|^2 - |axes d|^2, where d = features - mean. Subtracting first keeps tiny clusters exact.
// One warp's work, and every lane gets the answer.
HOD_SHARED float squared_distance(const Search& search, const float* features, int place) {
  const int rank = search.rank, lane = threadIdx.x % kWarp;
  const Cluster& cluster = search.clusters[place];
  const float* mean = search.means + 1LL * place * rank;
  float sum = 0;
  for (int d = lane; d < rank; d += kWarp) sum = add_squared_gap(sum, mean[d], features[d]);
  for (int axis = cluster.first_axis + lane; axis < cluster.end_axis; axis += kWarp) {
    float along = 0;
#pragma unroll 8
    for (int d = 0; d < rank; ++d)
      along += (features[d] - mean[d]) * search.axes[1LL * d * search.axis_count + axis];
    sum -= along * along;
  }
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  return sum;
}

// The formula of scoring/novelty.py.
HOD_SHARED void measure_novelty(const Search& search, Block& block) {
  for (int i = threadIdx.x / kWarp; i < QUERIES * search.cluster_count; i += THREADS / kWarp) {
    const int q = i / search.cluster_count, place = i % search.cluster_count;
    const Cluster& cluster = search.clusters[place];
    const float* features = search.features + query_at(search, q) * search.rank;
    const float square = squared_distance(search, features, place);
    const float rise = cluster.slope * (sqrtf(fmaxf(square, 0.f)) - cluster.radius);
    // The bits of -1 are a NaN, and win every minimum.
    const int bits = isfinite(square) ? __float_as_int(cluster.floor + fmaxf(rise, 0.f)) : -1;
    if (threadIdx.x % kWarp == 0) atomicMin(&block.novelties[q], bits);
  }
}

HOD_SHARED void load_queries(const Search& search, Block& block) {
  const int thread = threadIdx.x, q = thread / kLanes, head = DIM - (search.cluster_count > 0);
  if (head < DIM) {
    if (thread < QUERIES) block.novelties[thread] = __float_as_int(search.cap);
    __syncthreads();
    measure_novelty(search, block);
    __syncthreads();
  }
  if (q < QUERIES) {
    const auto tangent_at = [&](int d) {
      if (d < head) return search.heads[query_at(search, q) * head + d];
      return __int_as_float(block.novelties[q]) + search.lowest;
    };
    const float weight = place_query<kLanes>(search, tangent_at, thread % kLanes, block.points[q]);
    if (thread % kLanes == 0)
      block.weights[q] = weight, block.cutoffs[q] = make_neighbour(3e38f, 0), block.counts[q] = 0;
  }
  if (thread < kWarp) block.of_lanes[thread] = make_neighbour(3e38f, thread);
  __syncthreads();
}

// A count keeps rising when its list is full.
HOD_SHARED void offer(const Measured& quad, int q, Neighbour cutoff, Block& block) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const Neighbour entry = entry_of(quad, q, r);
    if (entry < cutoff) {
      const int slot = atomicAdd(&block.counts[q], 1);
      if (slot < CAPACITY) block.lists[q][slot] = entry;
    }
  }
}

HOD_SHARED Measured measure_quad(const Search& search, int quad, const Block& block) {
  return measure<kUnroll>(search.bank[quad / kWarp], quad % kWarp, block.points);
}

HOD_SHARED void scan_stage(const Search& search, int first, int end, Block& block) {
  for (int at = first + threadIdx.x; at < end; at += THREADS) {
    const Measured quad = measure_quad(search, at, block);
#pragma unroll
    for (int q = 0; q < QUERIES; ++q) offer(quad, q, block.cutoffs[q], block);
  }
}

// A lone query's first stage, which takes a compact bank whole and lists barely k entries. Each
// lane has a least entry over all warps, and the k-th least of those bounds the k nearest.
HOD_SHARED void scan_bounded(const Search& search, int end, Block& block) {
  const int thread = threadIdx.x;
  const Measured quad = measure_quad(search, min(thread, end - 1), block);
  if (thread < end) atomicMin(&block.of_lanes[thread % kWarp], least_of(quad, 0));
  __syncthreads();
  if (thread < kWarp) {
    int less = 0;
    for (const Neighbour other : block.of_lanes) less += other < block.of_lanes[thread];
    if (less == search.k - 1) block.cutoffs[0] = block.of_lanes[thread] + 1;
  }
  __syncthreads();
  if (thread < end) offer(quad, 0, block.cutoffs[0], block);
}

// A bitonic sort of every list at once. None may hold more than `longest` entries.
HOD_SHARED void sort_lists(Block& block, int longest) {
  int bits = 1;
  while (1 << bits < longest) ++bits;
  const int length = 1 << bits;
  for (int i = threadIdx.x; i < QUERIES * length; i += THREADS) {
    const int q = i >> bits, slot = i & (length - 1);
    if (slot >= block.counts[q]) block.lists[q][slot] = kNobody;
  }
  for (int run = 2; run <= length; run *= 2) {
    for (int stride = run / 2; stride > 0; stride /= 2) {
      // Up to a stride of 32, step after step, a warp keeps to the same 64 entries.
      if (run == 2 || (run > 2 * kWarp && stride >= kWarp)) __syncthreads();
      else __syncwarp();
      for (int pair = threadIdx.x; pair < QUERIES * length / 2; pair += THREADS) {
        const int i = 2 * pair - (pair & (stride - 1)), slot = i & (length - 1);
        Neighbour* entries = &block.lists[i >> bits][slot];
        const Neighbour first = entries[0], second = entries[stride];
        if ((first > second) == ((slot & run) == 0)) entries[0] = second, entries[stride] = first;
      }
    }
  }
  __syncthreads();
}

// Leaves the k least keys at the front of each list.
HOD_SHARED void select_nearest(const Search& search, Block& block) {
  const int thread = threadIdx.x;
  const bool bounded = QUERIES == 1 && search.k <= min(kWarp, CAPACITY / kRowsOfLane);
  // The first stage fits its lists whatever the data, and holds at least k rows.
  for (int seen = 0, span = bounded ? THREADS : CAPACITY / 4; seen < search.quads;) {
    const int end = seen + min(span, search.quads - seen);
    if (bounded && !seen) scan_bounded(search, end, block);
    else scan_stage(search, seen, end, block);
    __syncthreads();
    int longest = 0;
    for (int q = 0; q < QUERIES; ++q) longest = max(longest, block.counts[q]);
    if (longest <= CAPACITY) {
      sort_lists(block, longest);
      seen = end;
      span = int(fminf(search.growth * seen + 1, search.quads));
    } else {
      // Bad luck. Drop this stage's entries and try half of it: a single quad always fits.
      span = (end - seen) / 2;
      __syncthreads();
    }
    if (thread < QUERIES) {
      block.counts[thread] = search.k;
      block.cutoffs[thread] = block.lists[thread][search.k - 1];
    }
    __syncthreads();
  }
}

// Sorts by distance, not by key: two keys can round to one distance.
HOD_SHARED void write_neighbours(const Search& search, Block& block) {
  const int k = search.k, first = blockIdx.x * QUERIES;
  for (int i = threadIdx.x; i < QUERIES * k; i += THREADS) {
    Neighbour& entry = block.lists[i / k][i % k];
    entry = with_distance(search, entry, block.weights[i / k]);
  }
  sort_lists(block, k);
  for (int i = threadIdx.x; i < min(QUERIES, search.queries - first) * k; i += THREADS)
    search.found[1LL * first * k + i] = block.lists[i / k][i % k];
}

}  // namespace hod

// 512 threads to a multiprocessor leave each of them 128 registers.
extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS) nearest(hod::Search search) {
  __shared__ hod::Block block;
  hod::load_queries(search, block);
  hod::select_nearest(search, block);
  hod::write_neighbours(search, block);
}
