cmake_minimum_required(VERSION 3.26)
project(fused_kernel LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import jax, jax_he; print(jax_he.include_dir(), jax.ffi.include_dir(), sep=';')"
  OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

pybind11_add_module(_fused_kernel NO_EXTRAS module.cc cpu.cc)
target_include_directories(_fused_kernel SYSTEM PRIVATE ${headers})

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  # This includes PTX, which newer cards compile when they load it.
  set_target_properties(_fused_kernel PROPERTIES CUDA_ARCHITECTURES 75)
  target_sources(_fused_kernel PRIVATE gpu.cu)
  target_compile_definitions(_fused_kernel PRIVATE WITH_CUDA)
  target_compile_options(_fused_kernel PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
endif()

install(TARGETS _fused_kernel LIBRARY DESTINATION .)
