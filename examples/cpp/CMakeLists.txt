# cmake -S examples/cpp -B build/cpp -DCMAKE_PREFIX_PATH=FOLDER_OF_ONNXRUNTIME
cmake_minimum_required(VERSION 3.18)
project(verdicts LANGUAGES CXX)

# Microsoft's archives, Linux distributions and conda-forge each keep the headers elsewhere.
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME onnxruntime REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

add_executable(verdicts verdicts.cpp)
target_compile_features(verdicts PRIVATE cxx_std_17)
target_include_directories(verdicts SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
# conda-forge's build needs the newer C++ library that lies beside it.
get_filename_component(ONNXRUNTIME_FOLDER ${ONNXRUNTIME} DIRECTORY)
target_link_directories(verdicts PRIVATE ${ONNXRUNTIME_FOLDER})
target_link_libraries(verdicts PRIVATE ${ONNXRUNTIME} nlohmann_json::nlohmann_json)
