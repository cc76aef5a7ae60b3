cmake_minimum_required(VERSION 3.18)
project(hod_edge LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
include_directories(hod_edge)
find_package(Threads REQUIRED)

# Everything but the bindings: plain C++, so it cross-compiles without Python.
add_library(core STATIC
  hod_edge/native/resize/resize.cpp hod_edge/native/isa.cpp
  hod_edge/native/search/index.cpp hod_edge/native/search/order.cpp
  hod_edge/native/search/coarse_rows.cpp)
target_compile_options(core PRIVATE -Wall -Wextra -fopenmp-simd)
target_link_libraries(core PUBLIC Threads::Threads)

# The hot loops are compiled once per instruction set, and native/isa.h picks one at run time.
function(add_loops isa)
  add_library(${isa} OBJECT hod_edge/native/resize/resize_loops.cpp hod_edge/native/search/scan_loops.cpp)
  target_compile_definitions(${isa} PRIVATE HOD_ISA=${isa})
  target_compile_options(${isa} PRIVATE -Wall -Wextra -fopenmp-simd -ffp-contract=fast ${ARGN})
  target_sources(core PRIVATE $<TARGET_OBJECTS:${isa}>)
endfunction()

add_loops(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" HOD_X86_64)
if(HOD_X86_64)
  add_loops(avx2 -mavx2 -mfma)
  add_loops(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
endif()

if(SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native hod_edge/native/bindings.cpp)
  target_link_libraries(_native PRIVATE core)
  install(TARGETS _native LIBRARY DESTINATION hod_edge)
else()
  add_executable(check_core tests/native/check_core.cpp)
  target_link_libraries(check_core PRIVATE core)
  enable_testing()
  add_test(NAME check_core COMMAND check_core)
endif()
