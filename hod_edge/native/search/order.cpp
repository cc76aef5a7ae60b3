#include "native/search/order.h"

#include <algorithm>
#include <numeric>

#include "native/search/scan.h"

namespace hod {
namespace {

constexpr size_t kSampleRows = 64;
constexpr int kMeansRounds = 3;
constexpr size_t kPrefetchRows = 16;

struct Entry {
  float height;  // above the plane that last split this row's range
  uint32_t row;
};

// Halves ranges of rows by 2-means, which cuts between clusters where a median cuts through them.
class Splitter {
 public:
  Splitter(const float* points, int dim)
      : points_(points), dim_(dim), means_(2 * dim), normal_(dim) {}

  void split(Entry* entries, size_t count) {
    if (count <= kBlockRows) return;
    fit_plane(entries, count);
    size_t below = 0;
    for (size_t i = 0; i < count; ++i) {
      if (i + kPrefetchRows < count) __builtin_prefetch(point(entries[i + kPrefetchRows]));
      entries[i].height = height(point(entries[i]));
      below += entries[i].height < 0;
    }
    // Cut at a whole block, and far enough from the ends to keep the recursion shallow.
    const size_t blocks = (count + kBlockRows - 1) / kBlockRows, margin = 1 + blocks / 16;
    const size_t cut =
        kBlockRows * std::clamp((below + kBlockRows / 2) / kBlockRows, margin, blocks - margin);
    std::nth_element(entries, entries + cut, entries + count,
                     [](Entry a, Entry b) { return a.height < b.height; });
    split(entries, cut);
    split(entries + cut, count - cut);
  }

 private:
  const float* point(Entry entry) const { return points_ + size_t(entry.row) * dim_; }

  float height(const float* point) const {
    return std::transform_reduce(point, point + dim_, normal_.data(), -offset_);
  }

  // The plane half way between a and b, with b above it.
  void bisect(const float* a, const float* b) {
    offset_ = 0;
    for (int d = 0; d < dim_; ++d) {
      normal_[d] = b[d] - a[d];
      offset_ += normal_[d] * (a[d] + b[d]) / 2;
    }
  }

  void fit_plane(const Entry* entries, size_t count) {
    const float* sample[kSampleRows];
    for (size_t i = 0; i < kSampleRows; ++i) sample[i] = point(entries[i * count / kSampleRows]);
    bisect(sample[0], sample[kSampleRows - 1]);
    for (int round = 0; round < kMeansRounds; ++round) {
      std::fill(means_.begin(), means_.end(), 0.f);
      int members[2] = {};
      for (const float* member : sample) {
        const bool side = height(member) >= 0;
        ++members[side];
        for (int d = 0; d < dim_; ++d) means_[side * dim_ + d] += member[d];
      }
      // With one side empty its mean is the origin, which is as good a fresh start as any.
      for (int side : {0, 1})
        for (int d = 0; d < dim_; ++d) means_[side * dim_ + d] /= std::max(members[side], 1);
      bisect(&means_[0], &means_[dim_]);
    }
  }

  const float* points_;
  int dim_;
  std::vector<float> means_, normal_;
  float offset_ = 0;
};

}  // namespace

std::vector<uint32_t> order_into_blocks(const float* points, size_t count, int dim) {
  std::vector<Entry> entries(count);
  for (size_t i = 0; i < count; ++i) entries[i].row = uint32_t(i);
  Splitter(points, dim).split(entries.data(), count);
  std::vector<uint32_t> order(count);
  std::transform(entries.begin(), entries.end(), order.begin(), [](Entry e) { return e.row; });
  return order;
}

}  // namespace hod
