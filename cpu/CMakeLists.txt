add_compile_options(-Wall -Wextra)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(jax_he_cpu STATIC ${sources})

# Only these objects may use more than the baseline instruction set; dispatch.cc guards them.
function(add_kernels name vector_bytes)
  set(target jax_he_cpu_${name})
  add_library(${target} OBJECT kernels/table.cc)
  target_compile_definitions(${target} PRIVATE JAX_HE_KERNELS=k${name}Kernels
                                               JAX_HE_VECTOR_BYTES=${vector_bytes})
  # The floating-point kernels are exact only if each operation rounds as written. Unoptimised,
  # the lambdas of shared headers would become symbols that these objects have in common.
  target_compile_options(${target} PRIVATE -O3 -fno-fast-math -ffp-contract=off ${ARGN})
  target_sources(jax_he_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

add_kernels(Portable 0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64"
   AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm")
  set(avx2 -mavx2 -mfma -mbmi2)
  add_kernels(Avx2 32 ${avx2})
  add_kernels(Avx512 64 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512ifma)
  target_compile_definitions(jax_he_cpu PRIVATE JAX_HE_X86)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$"
       AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "x86")
  add_kernels(Neon 16)
  target_compile_definitions(jax_he_cpu PRIVATE JAX_HE_NEON)
endif()
