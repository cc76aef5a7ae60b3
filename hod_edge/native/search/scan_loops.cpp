#include "native/simd.h"
#include "native/search/coarse_scan.h"
#include "native/search/scan.h"
#include "native/search/shortlist.h"

namespace hod {
namespace {

constexpr int kVectors = kBlockRows / kLanes;

// A multiply-add takes four cycles and two start in each, so eight sums must be under way.
constexpr int kChains = kVectors < 8 ? 8 / kVectors : 1;

// Two queries share each load of a column, where there are registers enough for their sums.
constexpr bool kScanPairs = kLanes == 16;

// Dimensions between two looks at whether a block can be abandoned.
constexpr int kStride = 16;

// One bit per row of a block, block of a group or query of a tile.
using Mask = uint64_t;
static_assert(kBlockRows == 64 && kTileQueries <= 64);

struct Search : Query {
  Shortlist shortlist;
};

int pop_lowest(Mask& mask) {
  const int bit = __builtin_ctzll(mask);
  mask &= mask - 1;
  return bit;
}

Floats part(const Column& column, int vector) {
  return load<Floats>(column.values + vector * kLanes);
}

// Lowers `least` to the column's least value, and returns the slots that equal it.
Mask least_slots(const Column& column, float& least) {
  Floats lower = broadcast(least);
  UNROLLED for (int v = 0; v < kVectors; ++v) lower = lesser(part(column, v), lower);
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) least = lesser(lower[lane], least);
  Mask slots = 0;
  UNROLLED for (int v = 0; v < kVectors; ++v)
    slots |= Mask(at_most(part(column, v), broadcast(least))) << v * kLanes;
  return slots;
}

// Adds the share of dimensions [begin, end) to |u - u'|^2, from each query to each of the 64 points
// held in `columns`.
template <int kQueries>
[[gnu::always_inline]] inline void add_squared_gaps(const Column* columns, int begin, int end,
                                                    Search* const (&searches)[kQueries],
                                                    Floats (&gaps)[kQueries][kVectors]) {
  Floats sums[kChains][kQueries][kVectors] = {};
  const auto add = [&](int chain, int d) __attribute__((always_inline)) {
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats coordinates = part(columns[d], v);
      UNROLLED for (int q = 0; q < kQueries; ++q)
        sums[chain][q][v] = add_squared_gap(sums[chain][q][v], coordinates, searches[q]->point[d]);
    }
  };
  int d = begin;
  for (; d + kChains <= end; d += kChains)
    UNROLLED for (int chain = 0; chain < kChains; ++chain) add(chain, d + chain);
  for (; d < end; ++d) add(0, d);

  UNROLLED for (int q = 0; q < kQueries; ++q)
    UNROLLED for (int v = 0; v < kVectors; ++v)
      UNROLLED for (int chain = 0; chain < kChains; ++chain) gaps[q][v] += sums[chain][q][v];
}

// The rows of a block whose keys, from these gaps, are within the search's cutoff.
[[gnu::always_inline]] inline Mask contenders(const Floats (&gaps)[kVectors], const Column& weights,
                                              const Search& search, Column& keys) {
  const Floats cutoff = broadcast(search.shortlist.cutoff());
  Mask rows = 0;
  UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Floats key = ranking_key(gaps[v], part(weights, v));
    store(keys.values + v * kLanes, key);
    rows |= Mask(at_most(key, cutoff)) << v * kLanes;
  }
  return rows;
}

// Takes kQueries of the `visitors` through one block. Keys only grow with each dimension, so the
// block is abandoned as soon as none is within a cutoff.
template <int kQueries>
void scan_block(const Bank& bank, size_t block, Search* tile, Mask& visitors) {
  Search* searches[kQueries];
  for (Search*& search : searches) search = tile + pop_lowest(visitors);
  const Column* columns = bank.blocks + block * (bank.dim + 1);
  Floats gaps[kQueries][kVectors] = {};
  Column keys[kQueries];
  Mask rows[kQueries] = {};
  for (int begin = 0, end; begin < bank.dim; begin = end) {
    end = bank.dim - begin < 2 * kStride ? bank.dim : begin + kStride;
    add_squared_gaps(columns, begin, end, searches, gaps);
    Mask any = 0;
    UNROLLED for (int q = 0; q < kQueries; ++q)
      any |= rows[q] = contenders(gaps[q], columns[bank.dim], *searches[q], keys[q]);
    if (!any) return;
  }
  UNROLLED for (int q = 0; q < kQueries; ++q) {
    Shortlist& shortlist = searches[q]->shortlist;
    if (!rows[q]) continue;
    if (float least = shortlist.cutoff(); shortlist.k() == 1) rows[q] = least_slots(keys[q], least);
    shortlist.offer(rows[q], keys[q].values, bank.rows + block * kBlockRows);
  }
}

void scan_block_for_all(const Bank& bank, size_t block, Search* tile, Mask visitors) {
  if constexpr (kScanPairs)
    while (visitors & (visitors - 1)) scan_block<2>(bank, block, tile, visitors);
  while (visitors) scan_block<1>(bank, block, tile, visitors);
}

void measure_centres(const Bank& bank, Search& search) {
  for (size_t group = 0; group < bank.group_count; ++group) {
    Floats gaps[1][kVectors] = {};
    add_squared_gaps(bank.groups + group * (bank.dim + 2), 0, bank.dim, {&search}, gaps);
    UNROLLED for (int v = 0; v < kVectors; ++v)
      store(search.block_gaps[group].values + v * kLanes, gaps[0][v]);
  }
}

size_t nearest_block(const Bank& bank, const Search& search) {
  float least = __builtin_inff();
  size_t nearest = 0;
  for (size_t group = 0; group < bank.group_count; ++group) {
    if (Mask slots = least_slots(search.block_gaps[group], least))
      nearest = group * kBlockRows + pop_lowest(slots);
  }
  return nearest;
}

// Scans the blocks around the query first: the sooner its cutoff is small, the more is skipped.
void scan_home(const Bank& bank, Search& search, size_t k) {
  const size_t home = nearest_block(bank, search);
  // Blocks are the leaves of a tree, in order, so flipping low bits visits close relatives.
  for (size_t flip = 0; flip <= 2 * k / kBlockRows; ++flip) {
    const size_t block = home ^ flip;
    if (block >= bank.block_count) continue;
    scan_block_for_all(bank, block, &search, 1);
    search.block_gaps[block / kBlockRows].values[block % kBlockRows] = __builtin_nanf("");
  }
  search.shortlist.trim();
}

// The unscanned blocks of a group that may hold a neighbour. No key in a block is below
// (gap to its centre - radius)^2 * least weight; that is rearranged to need one square root.
// On the coarse grid, the gap is to the block's nearest row and `error` stands for the radius.
Mask blocks_in_reach(const Bank& bank, size_t group, const Search& search, float error) {
  const Column* bounds = bank.groups + group * (bank.dim + 2) + bank.dim;
  const float root_of_cutoff = __builtin_sqrtf(search.shortlist.cutoff());
  Mask blocks = 0;
  UNROLLED for (int v = 0; v < kVectors; ++v) {
    const Floats radius = bank.coarse ? broadcast(error) : part(bounds[0], v);
    const Floats reach = radius + root_of_cutoff * part(bounds[1], v);
    blocks |= Mask(at_most(part(search.block_gaps[group], v), reach * reach)) << v * kLanes;
  }
  return blocks;
}

}  // namespace

template <>
void scan<Isa::HOD_ISA>(const Bank& bank, const Query* queries, int count, size_t k) {
  Search tile[kTileQueries];
  float errors[kTileQueries] = {};
  if (bank.coarse) measure_coarsely(bank, queries, count, errors);
  for (int q = 0; q < count; ++q) {
    tile[q] = {queries[q], Shortlist(queries[q].nearest, k)};
    if (!bank.coarse) measure_centres(bank, tile[q]);
    scan_home(bank, tile[q], k);
  }

  Mask visitors[kBlockRows] = {};
  for (size_t group = 0; group < bank.group_count; ++group) {
    Mask wanted = 0;
    for (int q = 0; q < count; ++q) {
      Mask blocks = blocks_in_reach(bank, group, tile[q], errors[q]);
      wanted |= blocks;
      while (blocks) visitors[pop_lowest(blocks)] |= Mask(1) << q;
    }
    while (wanted) {
      const int slot = pop_lowest(wanted);
      scan_block_for_all(bank, group * kBlockRows + slot, tile, visitors[slot]);
      visitors[slot] = 0;
    }
  }
  for (int q = 0; q < count; ++q) tile[q].shortlist.trim();
}

}  // namespace hod
