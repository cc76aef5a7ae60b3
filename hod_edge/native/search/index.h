// Exact Lorentz KNN on the CPU. Arguments are trusted: index.py checks them.
#pragma once

#include <vector>

#include "native/search/scan.h"

namespace hod {

// Never changes once built, so any number of threads may search it.
class Index {
 public:
  Index(const float* tangents, size_t count, int dim, double curvature);

  // Writes k distances and rows per query, nearest first and equal distances by row.
  void search(const float* tangents, size_t count, size_t k, size_t threads, float* distances,
              int64_t* rows) const;

  // The bytes that an index of this shape holds.
  static size_t nbytes(size_t count, int dim);

 private:
  struct Workspace;

  void bound_block(size_t block, size_t count);
  void search_tile(const float* tangents, int count, size_t k, Workspace& workspace,
                   float* distances, int64_t* rows) const;

  int dim_;
  double sqrt_curvature_;
  size_t block_count_, group_count_;
  std::vector<Column> blocks_, groups_;
  std::vector<uint32_t> rows_;
};

}  // namespace hod
