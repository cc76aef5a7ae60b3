// The k least of a stream of neighbours. For scan_loops.cpp only.
#pragma once

#include "native/search/scan.h"

namespace hod {
namespace {

// Moves the k least of distinct entries to the front, the greatest of them last. A quickselect
// whose partition has no branch, because half of such branches would be mispredicted.
void select_least(Neighbour* entries, size_t count, size_t k) {
  uint32_t fraction = 0;
  for (size_t low = 0, high = count; high - low > 1;) {
    // Rows along a line arrive falling and then rising, which defeats a fixed choice of pivot.
    fraction += 0x9e3779b9;  // the golden ratio, over 2^32
    const size_t chosen = low + (uint64_t(fraction) * (high - low) >> 32);
    const Neighbour pivot = entries[chosen];
    entries[chosen] = entries[high - 1];
    size_t split = low;
    for (size_t i = low; i < high - 1; ++i) {
      const Neighbour entry = entries[i];
      entries[i] = entries[split];
      entries[split] = entry;
      split += entry < pivot;
    }
    entries[high - 1] = entries[split];
    entries[split] = pivot;
    if (split == k - 1) return;
    if (split < k) low = split + 1;
    else high = split;
  }
}

// Appends what is offered and cuts back to k only now and then, which beats keeping a heap.
class Shortlist {
 public:
  Shortlist() = default;
  Shortlist(Neighbour* storage, size_t k)
      : entries_(storage), k_(k), count_(0), cutoff_(make_neighbour(__builtin_inff(), 0)) {}

  size_t k() const { return k_; }

  // No key above this is among the k least.
  float cutoff() const { return value_of(cutoff_); }

  // Offers the slots of one block whose bits are set.
  void offer(uint64_t slots, const float* keys, const uint32_t* rows) {
    for (; slots; slots &= slots - 1) {
      const int slot = __builtin_ctzll(slots);
      const Neighbour entry = make_neighbour(keys[slot], rows[slot]);
      entries_[count_] = entry;
      count_ += entry < cutoff_;
    }
    if (count_ >= 2 * k_) trim();
  }

  void trim() {
    if (count_ < k_) return;
    select_least(entries_, count_, k_);
    count_ = k_;
    cutoff_ = entries_[k_ - 1];
  }

 private:
  Neighbour* entries_;
  size_t k_, count_;
  Neighbour cutoff_;
};

}  // namespace
}  // namespace hod
