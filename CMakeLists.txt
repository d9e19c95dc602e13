cmake_minimum_required(VERSION 3.26)
project(jax_he LANGUAGES CXX)

set(JAX_HE_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for when nvcc is found")
set(JAX_HE_CUDA_ARCH "" CACHE STRING "One GPU architecture for a quick build, such as 90 or native")
option(JAX_HE_EMULATE_CUDA "For tests: run the CUDA kernels on the host, as the CPU back end" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)

function(ask_python variable code)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${code}" OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
ask_python(jaxlib_directory "import jaxlib; print(jaxlib.__path__[0])")
ask_python(jaxlib_version "import jaxlib.version; print(jaxlib.version.__version__)")
find_package(nanobind CONFIG REQUIRED)

include_directories(include .)
if(JAX_HE_EMULATE_CUDA)
  add_subdirectory(tests/emulator)
else()
  add_subdirectory(cpu)
endif()

file(GLOB_RECURSE handlers CONFIGURE_DEPENDS ffi/*.cc)
nanobind_add_module(_jax_he_native STABLE_ABI ${handlers})
target_include_directories(_jax_he_native SYSTEM PRIVATE "${jaxlib_directory}/include")
target_compile_definitions(_jax_he_native PRIVATE JAX_HE_JAXLIB_VERSION="${jaxlib_version}")
target_compile_options(_jax_he_native PRIVATE -Wall -Wextra)
target_link_libraries(_jax_he_native PRIVATE jax_he_cpu)

set(cuda_version "")
set(cuda_architectures "")
if(JAX_HE_CUDA)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # An earlier failure to find one would be remembered.
  endif()
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(JAX_HE_CUDA_ARCH)
      set(CMAKE_CUDA_ARCHITECTURES ${JAX_HE_CUDA_ARCH})
    else()
      # Newer cards compile the PTX of 90 when they first load it.
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    endif()
    enable_language(CUDA)
    set(cuda_version ${CMAKE_CUDA_COMPILER_VERSION})
    string(REPLACE native "${CMAKE_CUDA_ARCHITECTURES_NATIVE}" cuda_architectures
           "${CMAKE_CUDA_ARCHITECTURES}")
  elseif(NOT JAX_HE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "jax-he: JAX_HE_CUDA is ${JAX_HE_CUDA}, but no nvcc that works with this "
            "C++ compiler was found. Put one on the PATH, name it in CUDACXX, or set JAX_HE_CUDA=OFF.")
  endif()
endif()
if(cuda_version)
  add_subdirectory(cuda)
  target_compile_definitions(_jax_he_native PRIVATE JAX_HE_CUDA)
  target_link_libraries(_jax_he_native PRIVATE jax_he_cuda)
else()
  message(STATUS "jax-he: building without CUDA kernels")
endif()

# jax_he/_runtime/cuda_support.py compares this record with the driver and the cards.
file(CONFIGURE OUTPUT _jax_he_native.json CONTENT
     [[{"cuda": "@cuda_version@", "architectures": "@cuda_architectures@"}]] @ONLY)

install(TARGETS _jax_he_native LIBRARY DESTINATION .)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_jax_he_native.json" DESTINATION .)
# Type checkers find the stubs of a top-level module only in a package of this name.
install(FILES stubs/_jax_he_native.pyi DESTINATION _jax_he_native-stubs RENAME __init__.pyi)

# For `he.include_dir()`: the arithmetic, and the headers that all the layers of cuda/ share.
install(DIRECTORY include/jax_he DESTINATION jax_he/include FILES_MATCHING PATTERN *.h)
file(GLOB cuda_headers CONFIGURE_DEPENDS cuda/*.h cuda/*.cuh)
install(FILES ${cuda_headers} DESTINATION jax_he/include/cuda)
