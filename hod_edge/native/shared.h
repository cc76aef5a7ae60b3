// Lets one header serve the C++ compiler and NVRTC, which has no standard library.
#pragma once

#ifdef __CUDACC__
#define HOD_SHARED static __device__ inline
#define HOD_MATH(function) function
#else
#define HOD_SHARED static inline
#define HOD_MATH(function) __builtin_##function
#endif
