#include "native/simd.h"
#include "search/scan.h"

namespace hod {
namespace {

constexpr int kVectors = kBlockRows / kLanes;
constexpr float kInfinity = __builtin_inff();

// One bit per row of a block, block of a group or query of a tile.
using Mask = uint64_t;
static_assert(kBlockRows == 64 && kTileQueries <= 64);

int pop_lowest(Mask& mask) {
  const int bit = __builtin_ctzll(mask);
  mask &= mask - 1;
  return bit;
}

Floats part(const Column& column, int vector) {
  return load<Floats>(column.values + vector * kLanes);
}

// |u - u'|^2 from a point to each of the 64 held in `columns`.
[[gnu::always_inline]] inline void squared_gaps(const Column* columns, const float* point, int dim,
                                                Floats (&sums)[kVectors]) {
  // A multiply-add takes four cycles and two start in each, so eight sums must be under way.
  constexpr int kChains = kVectors < 8 ? 8 / kVectors : 1;
  Floats chains[kChains][kVectors] = {};
  const auto add = [&](int chain, int d) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v)
      chains[chain][v] = add_squared_gap(chains[chain][v], part(columns[d], v), point[d]);
  };
  int d = 0;
  for (; d + kChains <= dim; d += kChains)
    for (int chain = 0; chain < kChains; ++chain) add(chain, d + chain);
  for (; d < dim; ++d) add(0, d);
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    sums[v] = chains[0][v];
    for (int chain = 1; chain < kChains; ++chain) sums[v] += chains[chain][v];
  }
}

// Puts `entry` in place of the greatest of a max-heap.
void replace_greatest(Neighbour* heap, size_t size, Neighbour entry) {
  size_t hole = 0;
  for (size_t child = 1; child < size; child = 2 * hole + 1) {
    child += heap[child + (child + 1 < size)] > heap[child];
    if (heap[child] <= entry) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = entry;
}

void scan_block(const Bank& bank, size_t block, const Query& query, size_t k) {
  const Column* columns = bank.blocks + block * (bank.dim + 1);
  Floats gaps[kVectors];
  squared_gaps(columns, query.point, bank.dim, gaps);

  const Floats worst = broadcast(value_of(query.nearest[0]));
  Column keys;
  Mask contenders = 0;
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    const Floats key = ranking_key(gaps[v], part(columns[bank.dim], v));
    store(keys.values + v * kLanes, key);
    contenders |= Mask(at_most(key, worst)) << v * kLanes;
  }
  while (contenders) {
    const int slot = pop_lowest(contenders);
    const Neighbour entry = make_neighbour(keys.values[slot], bank.rows[block * kBlockRows + slot]);
    if (entry < query.nearest[0]) replace_greatest(query.nearest, k, entry);
  }
}

// Fills query.centre_gaps, and returns the block with the nearest centre.
size_t measure_centres(const Bank& bank, const Query& query) {
  float least = kInfinity;
  size_t nearest = 0;
  for (size_t group = 0; group < bank.group_count; ++group) {
    Floats gaps[kVectors];
    squared_gaps(bank.groups + group * (bank.dim + 2), query.point, bank.dim, gaps);
    float* stored = query.centre_gaps[group].values;
    Mask closer = 0;
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      store(stored + v * kLanes, gaps[v]);
      closer |= Mask(at_most(gaps[v], broadcast(least))) << v * kLanes;
    }
    while (closer) {
      const int slot = pop_lowest(closer);
      nearest = stored[slot] < least ? group * kBlockRows + slot : nearest;
      least = stored[slot] < least ? stored[slot] : least;
    }
  }
  return nearest;
}

// Scans the blocks around the query first: the sooner its k-th key is small, the more is skipped.
void scan_home(const Bank& bank, const Query& query, size_t k) {
  for (size_t i = 0; i < k; ++i) query.nearest[i] = make_neighbour(kInfinity, 0);
  const size_t home = measure_centres(bank, query);
  // Blocks are the leaves of a tree, in order, so flipping low bits visits close relatives.
  for (size_t flip = 0; flip <= 2 * k / kBlockRows; ++flip) {
    const size_t block = home ^ flip;
    if (block >= bank.block_count) continue;
    scan_block(bank, block, query, k);
    query.centre_gaps[block / kBlockRows].values[block % kBlockRows] = __builtin_nanf("");
  }
}

// The unscanned blocks of a group that may hold a neighbour. No key in a block is below
// (gap to its centre - radius)^2 * least weight; that is rearranged to need one square root.
Mask blocks_in_reach(const Bank& bank, size_t group, const Query& query) {
  const Column* bounds = bank.groups + group * (bank.dim + 2) + bank.dim;
  const float root_of_worst = __builtin_sqrtf(value_of(query.nearest[0]));
  Mask blocks = 0;
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    const Floats reach = part(bounds[0], v) + root_of_worst * part(bounds[1], v);
    blocks |= Mask(at_most(part(query.centre_gaps[group], v), reach * reach)) << v * kLanes;
  }
  return blocks;
}

}  // namespace

template <>
void scan<Isa::HOD_ISA>(const Bank& bank, const Query* queries, int count, size_t k) {
  for (int q = 0; q < count; ++q) scan_home(bank, queries[q], k);

  Mask visitors[kBlockRows] = {};
  for (size_t group = 0; group < bank.group_count; ++group) {
    Mask wanted = 0;
    for (int q = 0; q < count; ++q) {
      Mask blocks = blocks_in_reach(bank, group, queries[q]);
      wanted |= blocks;
      while (blocks) visitors[pop_lowest(blocks)] |= Mask(1) << q;
    }
    while (wanted) {
      const int slot = pop_lowest(wanted);
      while (visitors[slot])
        scan_block(bank, group * kBlockRows + slot, queries[pop_lowest(visitors[slot])], k);
    }
  }
}

}  // namespace hod
