# replay.cc with the CPU kernels and no Python, so that it builds with sanitizers, or for Arm.
cmake_minimum_required(VERSION 3.26)
project(jax_he_replay LANGUAGES CXX)

set(XLA_INCLUDE_DIR "" CACHE PATH "What jax.ffi.include_dir() returns")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)

cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../..")
include_directories("${root}/include" "${root}")
add_subdirectory("${root}/cpu" cpu)

file(GLOB parsers CONFIGURE_DEPENDS "${root}/ffi/parse/*.cc")
add_executable(replay replay.cc "${root}/ffi/call.cc" ${parsers})
target_include_directories(replay SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
target_link_libraries(replay PRIVATE jax_he_cpu)
# These only read shapes, and most of their compiling is XLA's header.
set_target_properties(replay PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(replay PRIVATE -O0 -Wall -Wextra)
