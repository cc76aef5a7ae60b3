#include "native/isa.h"

#include <algorithm>
#include <atomic>

namespace hod {

Isa best_isa() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return Isa::avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Isa::avx2;
#endif
  return Isa::baseline;
}

static std::atomic<Isa> active{best_isa()};

Isa active_isa() { return active; }

void limit_isa(Isa limit) { active = std::min(limit, best_isa()); }

}  // namespace hod
