// The run-time choice of vector instructions.
//
// Each *_loops.cpp is compiled once per instruction set, with HOD_ISA naming it. Those files must
// call no inline function with external linkage, which rules out most of the standard library:
// the linker keeps one copy of such a function, and might keep the AVX-512 one for everybody.
#pragma once

#include <type_traits>

namespace hod {

// Each implies those before it. The baseline is NEON on aarch64 and SSE2 on x86-64.
enum class Isa { baseline, avx2, avx512 };

Isa best_isa();
Isa active_isa();

// Lets tests run the loops of lesser processors. Never goes above best_isa().
void limit_isa(Isa limit);

// Calls `run` with the active instruction set as a compile-time constant.
template <class Run>
void with_active_isa(Run run) {
#ifdef __x86_64__
  if (active_isa() == Isa::avx512) return run(std::integral_constant<Isa, Isa::avx512>{});
  if (active_isa() == Isa::avx2) return run(std::integral_constant<Isa, Isa::avx2>{});
#endif
  run(std::integral_constant<Isa, Isa::baseline>{});
}

}  // namespace hod
