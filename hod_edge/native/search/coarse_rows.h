// Makes and owns the memory of a CoarseBank.
#pragma once

#include <vector>

#include "native/search/scan.h"

namespace hod {

class CoarseRows {
 public:
  CoarseRows(const Bank& bank, size_t count);
  CoarseRows(const CoarseRows&) = delete;

  const CoarseBank& bank() const { return bank_; }

 private:
  Grid fit_grid(const std::vector<float>& points, int dim);

  std::vector<float> centre_;
  std::vector<int32_t> lowest_;
  std::vector<PairColumn> blocks_;
  CoarseBank bank_;
};

}  // namespace hod
