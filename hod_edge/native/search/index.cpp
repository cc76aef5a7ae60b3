#include "native/search/index.h"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <future>

#include "native/search/order.h"

namespace hod {
namespace {

// Starting a thread costs tens of microseconds: about what scanning this many floats does.
constexpr size_t kFloatsPerThread = 4 << 20;

// Coarse rows are all visited, so they pay only where bounding spheres skip little: in many
// dimensions, and among too few rows for a block to be tight.
constexpr int kLeastCoarseDim = 16;
constexpr size_t kLeastCoarseBlocks = 4, kMostCoarseBlocks = 128, kLeastCoarseQueries = 16;

size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

Column padding() {
  Column column;
  std::fill_n(column.values, kBlockRows, NAN);
  return column;
}

}  // namespace

size_t Index::nbytes(size_t count, int dim) {
  const size_t blocks = divide_up(count, kBlockRows);
  return (blocks + divide_up(blocks, kBlockRows)) * (dim + 2) * sizeof(Column);
}

Index::Index(const float* tangents, size_t count, int dim, double curvature)
    : dim_(dim),
      sqrt_curvature_(std::sqrt(curvature)),
      count_(count),
      block_count_(divide_up(count, kBlockRows)),
      group_count_(divide_up(block_count_, kBlockRows)),
      blocks_(block_count_ * (dim + 1), padding()),
      groups_(group_count_ * (dim + 2), padding()),
      rows_(block_count_ * kBlockRows) {
  std::vector<float> points(count * dim), weights(count);
  for (size_t row = 0; row < count; ++row)
    weights[row] = to_ball(tangents + row * dim, dim, sqrt_curvature_, &points[row * dim]);

  const std::vector<uint32_t> order = order_into_blocks(points.data(), count, dim);
  std::copy(order.begin(), order.end(), rows_.begin());
  for (size_t block = 0; block < block_count_; ++block) {
    Column* columns = &blocks_[block * (dim + 1)];
    const size_t filled = std::min<size_t>(kBlockRows, count - block * kBlockRows);
    for (size_t slot = 0; slot < filled; ++slot) {
      const size_t row = order[block * kBlockRows + slot];
      for (int d = 0; d < dim; ++d) columns[d].values[slot] = points[row * dim + d];
      columns[dim].values[slot] = weights[row];
    }
    bound_block(block, filled);
  }
}

void Index::bound_block(size_t block, size_t count) {
  const Column* columns = &blocks_[block * (dim_ + 1)];
  Column* group = &groups_[block / kBlockRows * (dim_ + 2)];
  const size_t slot = block % kBlockRows;

  float gaps[kBlockRows] = {};
  for (int d = 0; d < dim_; ++d) {
    const float* values = columns[d].values;
    float centre = 0;
    for (size_t i = 0; i < count; ++i) centre += values[i];
    group[d].values[slot] = centre /= count;
    for (size_t i = 0; i < count; ++i) gaps[i] = add_squared_gap(gaps[i], values[i], centre);
  }
  const float radius = std::sqrt(*std::max_element(gaps, gaps + count));
  const float least_weight = *std::min_element(columns[dim_].values, columns[dim_].values + count);

  // Widened by more than rounding and underflow can take from a sum of dim squares, so that a
  // skipped block never holds a row that a full scan would have kept.
  const float slack = 1 + (dim_ + 16) * FLT_EPSILON;
  group[dim_].values[slot] = slack * radius + std::sqrt(dim_ * FLT_MIN);
  group[dim_ + 1].values[slot] = slack / std::sqrt(least_weight);
}

// One thread's memory for a tile of queries.
struct Index::Workspace {
  std::vector<float> points;
  std::vector<Neighbour> nearest;
  std::vector<Column> block_gaps;
};

Bank Index::bank_for(size_t queries, size_t k) const {
  Bank bank{dim_, block_count_, group_count_, blocks_.data(), rows_.data(), groups_.data(), {}};
  if (k > 1 || queries < kLeastCoarseQueries || dim_ < kLeastCoarseDim || dim_ > kMostCoarseDim ||
      block_count_ < kLeastCoarseBlocks || block_count_ > kMostCoarseBlocks)
    return bank;
  if (!coarse_) {
    // Without a lock, which a fork could inherit held. Of threads that race, one's copy is kept.
    const CoarseRows *made = new CoarseRows(bank, count_), *none = nullptr;
    if (!coarse_.compare_exchange_strong(none, made)) delete made;
  }
  bank.coarse = &coarse_.load()->bank();
  return bank;
}

void Index::search_tile(const Bank& bank, const float* tangents, int count, size_t k,
                        Workspace& workspace, float* distances, int64_t* rows) const {
  const size_t room = shortlist_room(k);
  workspace.points.resize(size_t(count) * dim_);
  workspace.nearest.resize(count * room);
  workspace.block_gaps.resize(count * group_count_, padding());

  Query queries[kTileQueries];
  float weights[kTileQueries];
  for (size_t q = 0; q < size_t(count); ++q) {
    float* point = &workspace.points[q * dim_];
    weights[q] = to_ball(tangents + q * dim_, dim_, sqrt_curvature_, point);
    queries[q] = {point, &workspace.nearest[q * room], &workspace.block_gaps[q * group_count_]};
  }
  with_active_isa([&](auto isa) { scan<isa.value>(bank, queries, count, k); });

  for (int q = 0; q < count; ++q) {
    // Sorted by distance, not by key: two keys can round to one distance.
    Neighbour* nearest = queries[q].nearest;
    for (size_t i = 0; i < k; ++i) {
      const float distance = key_to_distance(value_of(nearest[i]), weights[q], sqrt_curvature_);
      nearest[i] = make_neighbour(distance, row_of(nearest[i]));
    }
    std::sort(nearest, nearest + k);
    std::transform(nearest, nearest + k, distances + q * k, value_of);
    std::transform(nearest, nearest + k, rows + q * k, row_of);
  }
}

void Index::search(const float* tangents, size_t count, size_t k, size_t threads, float* distances,
                   int64_t* rows) const {
  if (count == 0) return;
  const size_t worthwhile = count * blocks_.size() * kBlockRows / kFloatsPerThread;
  threads = std::max<size_t>(1, std::min({threads, count, worthwhile}));
  const size_t tile = std::min<size_t>(kTileQueries, divide_up(count, threads));

  const Bank bank = bank_for(count, k);
  std::atomic<size_t> next{0};
  const auto work = [&] {
    Workspace workspace;
    for (size_t first; (first = next.fetch_add(tile)) < count;)
      search_tile(bank, tangents + first * dim_, int(std::min(tile, count - first)), k, workspace,
                  distances + first * k, rows + first * k);
  };
  // Threads last for one call: none idles between frames, and a fork finds none to lose.
  // Where the system refuses a thread, the default policy defers its work instead of throwing.
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(work));
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace hod
