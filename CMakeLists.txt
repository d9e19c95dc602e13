cmake_minimum_required(VERSION 3.26)
project(jax_he LANGUAGES CXX)

set(JAX_HE_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for when nvcc is found")
set(JAX_HE_CUDA_ARCH "" CACHE STRING "GPU architectures, such as 90, 80-real;120 or native")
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
set(cuda_left_out "")
if(JAX_HE_CUDA)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # An earlier failure to find one would be remembered.
  endif()
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    set(wanted ${JAX_HE_CUDA_ARCH})
    if(wanted STREQUAL "native")
      set(wanted ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
      list(FILTER wanted INCLUDE REGEX "^[0-9]+(-real)?$")  # With no card, it holds a message.
    endif()
    if(NOT wanted)
      set(wanted 75-real 80-real 90)  # Newer cards compile the PTX of 90 when they first load it.
    endif()
    execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-arch OUTPUT_VARIABLE listed)
    string(REGEX MATCHALL "[0-9]+" known "${listed}")
    include(cuda/architectures.cmake)
    choose_cuda_architectures("${wanted}" ${CMAKE_CUDA_COMPILER_VERSION} "${known}")
  else()
    string(CONCAT cuda_left_out "the CUDA kernels, as no nvcc that works with this C++ compiler "
           "was found. Put one on the PATH, or name it in CUDACXX")
  endif()
endif()
if(cuda_architectures)
  set(cuda_version ${CMAKE_CUDA_COMPILER_VERSION})
  set(CMAKE_CUDA_ARCHITECTURES ${cuda_architectures})
  add_subdirectory(cuda)
  target_compile_definitions(_jax_he_native PRIVATE JAX_HE_CUDA)
  target_link_libraries(_jax_he_native PRIVATE jax_he_cuda)
elseif(JAX_HE_CUDA AND NOT JAX_HE_CUDA STREQUAL "AUTO")
  message(FATAL_ERROR "jax-he: JAX_HE_CUDA is ${JAX_HE_CUDA}, but this build would leave out "
          "${cuda_left_out}. JAX_HE_CUDA=OFF builds the CPU kernels alone.")
endif()
if(cuda_left_out)
  message(NOTICE "jax-he: this build leaves out ${cuda_left_out}.")
endif()

# jax_he/_runtime/cuda_support.py compares this record with the driver and the cards.
file(CONFIGURE OUTPUT _jax_he_native.json CONTENT [[{
  "cuda": "@cuda_version@",
  "architectures": "@cuda_architectures@",
  "left_out": "@cuda_left_out@"
}
]] @ONLY)

install(TARGETS _jax_he_native LIBRARY DESTINATION .)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_jax_he_native.json" DESTINATION .)
# Type checkers find the stubs of a top-level module only in a package of this name.
install(FILES stubs/_jax_he_native.pyi DESTINATION _jax_he_native-stubs RENAME __init__.pyi)

# For `he.include_dir()`: the arithmetic, and the headers that all the layers of cuda/ share.
install(DIRECTORY include/jax_he DESTINATION jax_he/include FILES_MATCHING PATTERN *.h)
file(GLOB cuda_headers CONFIGURE_DEPENDS cuda/*.h cuda/*.cuh)
install(FILES ${cuda_headers} DESTINATION jax_he/include/cuda)
