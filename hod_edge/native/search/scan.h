// The bank's layout in memory, and the scan over it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "native/isa.h"
#include "native/search/coarse.h"
#include "native/search/lorentz.h"

namespace hod {

constexpr int kBlockRows = 64;

// Queries scanned together, so that a block is fetched from memory once for all of them.
constexpr int kTileQueries = 64;

struct alignas(64) Column {
  float values[kBlockRows];
};

// A block holds 64 nearby rows as `dim` columns of ball coordinates. A group describes 64 blocks
// in the same way, by the centres of their bounding spheres. Padding has a NaN weight or radius,
// which fails every comparison.
struct Bank {
  int dim;
  size_t block_count, group_count;
  const Column* blocks;   // each: dim coordinates, then the weight
  const uint32_t* rows;   // the caller's number for each row of each block
  const Column* groups;   // each: dim coordinates, the radius, then 1 / sqrt(least weight)
  const CoarseBank* coarse;  // if there is one, it bounds the blocks in place of their spheres
};

// Entries that Query::nearest needs while the scan collects candidates.
static inline size_t shortlist_room(size_t k) { return 2 * k + kBlockRows; }

struct Query {
  const float* point;
  Neighbour* nearest;   // out: begins with the k least keys, in no order
  Column* block_gaps;   // scratch: one column per group
};

template <Isa>
void scan(const Bank& bank, const Query* queries, int count, size_t k);

}  // namespace hod
