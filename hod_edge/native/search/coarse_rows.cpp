#include "native/search/coarse_rows.h"

#include <algorithm>
#include <cmath>

namespace hod {
namespace {

constexpr float kWidestRange = 125;  // steps: with both ends rounded, it still fits 7 bits
constexpr float kFinestStep = 1e-12f;  // its square is far from underflow

// Row by row. Padding repeats the last row, which changes no block's least gap.
std::vector<float> points_of(const Bank& bank, size_t count) {
  std::vector<float> points(bank.block_count * kBlockRows * bank.dim);
  for (size_t slot = 0; slot < bank.block_count * kBlockRows; ++slot) {
    const size_t row = std::min(slot, count - 1);
    const Column* columns = bank.blocks + row / kBlockRows * (bank.dim + 1);
    for (int d = 0; d < bank.dim; ++d)
      points[slot * bank.dim + d] = columns[d].values[row % kBlockRows];
  }
  return points;
}

}  // namespace

Grid CoarseRows::fit_grid(const std::vector<float>& points, int dim) {
  const size_t count = points.size() / dim;
  std::vector<float> low(dim, INFINITY), high(dim, -INFINITY);
  std::vector<double> sums(dim);
  for (size_t row = 0; row < count; ++row)
    for (int d = 0; d < dim; ++d) {
      const float value = points[row * dim + d];
      low[d] = std::min(low[d], value), high[d] = std::max(high[d], value), sums[d] += value;
    }
  float step = kFinestStep;
  for (int d = 0; d < dim; ++d) {
    centre_.push_back(float(sums[d] / count));
    step = std::max(step, (high[d] - low[d]) / kWidestRange);
  }
  for (size_t row = 0; row < count; ++row) {
    float gap = 0;
    for (int d = 0; d < dim; ++d) gap = add_squared_gap(gap, points[row * dim + d], centre_[d]);
    step = std::max(step, std::sqrt(gap) / kRowReach);
  }
  return {dim, step, centre_.data()};
}

CoarseRows::CoarseRows(const Bank& bank, size_t count) : lowest_(bank.dim) {
  const int dim = bank.dim, columns = 1 + (dim + 1) / 2;
  const size_t slots = bank.block_count * kBlockRows;
  const std::vector<float> points = points_of(bank, count);
  const Grid grid = fit_grid(points, dim);

  std::vector<int32_t> snapped(points.size());
  float error = 0;
  for (size_t slot = 0; slot < slots; ++slot) {
    error = std::max(error, snap(grid, &points[slot * dim], &snapped[slot * dim]));
    for (int d = 0; d < dim; ++d) lowest_[d] = std::min(lowest_[d], snapped[slot * dim + d]);
  }

  blocks_.resize(bank.block_count * columns);
  for (size_t slot = 0; slot < slots; ++slot) {
    PairColumn* block = &blocks_[slot / kBlockRows * columns];
    int32_t length = 0;
    for (int d = 0; d < dim; ++d) {
      const int32_t value = snapped[slot * dim + d];
      block[1 + d / 2].values[slot % kBlockRows] |= (value - lowest_[d]) << d % 2 * 8;
      length += value * value;
    }
    block[0].values[slot % kBlockRows] = uint16_t(length / 2);
  }
  bank_ = {grid, error, lowest_.data(), blocks_.data()};
}

}  // namespace hod
