#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace hod {

// An order of the rows of `points` in which each run of kBlockRows lies close together.
// It decides how much a search skips, never what it finds.
std::vector<uint32_t> order_into_blocks(const float* points, size_t count, int dim);

}  // namespace hod
