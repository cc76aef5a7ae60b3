// Exact Lorentz KNN on the CPU. Arguments are trusted: index.py checks them.
#pragma once

#include <atomic>
#include <vector>

#include "native/search/coarse_rows.h"

namespace hod {

// Its results never change once it is built, and any number of threads may search it.
class Index {
 public:
  Index(const float* tangents, size_t count, int dim, double curvature);
  ~Index() { delete coarse_.load(); }

  // Writes k distances and rows per query, nearest first and equal distances by row.
  void search(const float* tangents, size_t count, size_t k, size_t threads, float* distances,
              int64_t* rows) const;

  // The bytes that an index of this shape holds, until it makes its coarse rows.
  static size_t nbytes(size_t count, int dim);

 private:
  struct Workspace;

  void bound_block(size_t block, size_t count);
  Bank bank_for(size_t queries, size_t k) const;
  void search_tile(const Bank& bank, const float* tangents, int count, size_t k,
                   Workspace& workspace, float* distances, int64_t* rows) const;

  int dim_;
  double sqrt_curvature_;
  size_t count_, block_count_, group_count_;
  std::vector<Column> blocks_, groups_;
  std::vector<uint32_t> rows_;
  mutable std::atomic<const CoarseRows*> coarse_{nullptr};  // made when first wanted
};

}  // namespace hod
