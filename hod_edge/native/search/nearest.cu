// Exact Lorentz KNN in one launch: the novelty coordinate, distances, selection and sorting.
//
// A block owns QUERIES queries and streams the bank past them. Distances live in registers, and
// only those under a query's k-th best so far reach its list in shared memory. The bank is stored
// shuffled, so whatever has been seen is a fair sample: a stage of g times as many rows adds about
// g * k entries. Stages therefore grow geometrically, and the lists are sorted only between them.
//
// Compiled per DIM, QUERIES, THREADS and CAPACITY (of a list). index_cuda.py chooses them.
#include "native/search/lorentz.h"

namespace hod {

constexpr int kWarp = 32;
constexpr int kWidth = (DIM + 3) / 4 * 4;  // padded with zeros, which add nothing to a distance
constexpr Neighbour kNobody = ~Neighbour(0);

static_assert((CAPACITY & (CAPACITY - 1)) == 0, "a bitonic sort needs a power of two");
static_assert(THREADS % kWarp == 0 && QUERIES <= THREADS, "whole warps, and a thread per query");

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

// Floors and the cap count from the `lowest` floor, since bits order only floats from 0 up.
struct Search {
  const Tile* bank;
  const float* heads;     // (queries, DIM), or (queries, DIM - 1) if there are clusters
  const float* features;  // (queries, rank)
  const Cluster* clusters;
  const float* means;  // (cluster_count, rank)
  const float* axes;   // (rank, axis_count)
  Neighbour* found;    // (queries, k), with NaN distances for a query that is out of range
  double sqrt_curvature, max_norm;
  int quads, queries, k, rank, cluster_count, axis_count;
  float growth, cap, lowest;
};

struct Block {
  Quad<float> points[QUERIES][kWidth / 4];
  Neighbour lists[QUERIES][CAPACITY], cutoffs[QUERIES];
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
  const int thread = threadIdx.x, head = DIM - (search.cluster_count > 0);
  float* points = reinterpret_cast<float*>(block.points);
  for (int i = thread; i < QUERIES * kWidth; i += THREADS) {
    const int d = i % kWidth;
    points[i] = d < head ? search.heads[query_at(search, i / kWidth) * head + d] : 0;
  }
  if (thread < QUERIES) block.novelties[thread] = __float_as_int(search.cap);
  __syncthreads();
  if (head < DIM) {
    measure_novelty(search, block);
    __syncthreads();
  }
  if (thread < QUERIES) {
    float* point = points + thread * kWidth;
    if (head < DIM) point[DIM - 1] = __int_as_float(block.novelties[thread]) + search.lowest;
    const bool sound = squared_norm(point, DIM) <= search.max_norm * search.max_norm;
    if (!sound)
      for (int d = 0; d < DIM; ++d) point[d] = 0;
    const float weight = to_ball(point, DIM, search.sqrt_curvature, point);
    block.weights[thread] = sound ? weight : __int_as_float(-1);
    block.cutoffs[thread] = make_neighbour(3e38f, 0);
    block.counts[thread] = 0;
  }
  __syncthreads();
}

// Offers four rows to every query. A count keeps rising when its list is full.
HOD_SHARED void scan_quad(const Tile& tile, int lane, Block& block) {
  const Quad<float> weights = tile.weights[lane];
  const Quad<unsigned> rows = tile.rows[lane];
  float gaps[QUERIES][4] = {};
  // One query has too little arithmetic to hide a load behind, so it issues many at once.
  constexpr int kUnroll = QUERIES == 1 ? 4 : 1;
#pragma unroll kUnroll
  for (int d = 0; d < kWidth / 4; ++d) {
    Quad<float> columns[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) columns[j] = tile.coordinates[4 * d + j][lane];
#pragma unroll
    for (int q = 0; q < QUERIES; ++q) {
      const Quad<float> point = block.points[q][d];
#pragma unroll
      for (int j = 0; j < 4; ++j)
#pragma unroll
        for (int r = 0; r < 4; ++r)
          gaps[q][r] = add_squared_gap(gaps[q][r], columns[j].of[r], point.of[j]);
    }
  }
#pragma unroll
  for (int q = 0; q < QUERIES; ++q) {
    const Neighbour cutoff = block.cutoffs[q];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      // As an integer, a NaN is above every cutoff.
      const Neighbour entry = make_neighbour(ranking_key(gaps[q][r], weights.of[r]), rows.of[r]);
      if (entry < cutoff) {
        const int slot = atomicAdd(&block.counts[q], 1);
        if (slot < CAPACITY) block.lists[q][slot] = entry;
      }
    }
  }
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
  // The first stage fits its lists whatever the data, and holds at least k rows.
  for (int seen = 0, span = CAPACITY / 4; seen < search.quads;) {
    const int end = seen + min(span, search.quads - seen);
    for (int quad = seen + thread; quad < end; quad += THREADS)
      scan_quad(search.bank[quad / kWarp], quad % kWarp, block);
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
    const float key = value_of(entry), weight = block.weights[i / k];
    entry = make_neighbour(key_to_distance(key, weight, search.sqrt_curvature), row_of(entry));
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
