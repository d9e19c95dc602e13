option(JAX_HE_EMULATE_SLICE "Build only what `digests.py --slice` runs, and quickly" OFF)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cuda/*.cu")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(jax_he_cpu STATIC emulator.cc ${kernels})
target_include_directories(jax_he_cpu BEFORE PRIVATE .)
target_compile_definitions(jax_he_cpu PUBLIC JAX_HE_EMULATE_CUDA)
target_compile_options(jax_he_cpu PRIVATE -ffp-contract=off -fno-strict-aliasing -Wno-narrowing)
set_target_properties(jax_he_cpu PROPERTIES UNITY_BUILD OFF)
set_source_files_properties(emulator.cc PROPERTIES COMPILE_OPTIONS "-O2;-Wall;-Wextra")
if(JAX_HE_EMULATE_SLICE)
  # Forced inlining would take most of the time, so its attribute becomes one that does nothing.
  target_compile_definitions(jax_he_cpu PRIVATE "JAX_HE_EMULATED_DEGREES=(128|4096|8192)"
                                                always_inline=unused)
  target_compile_options(jax_he_cpu PRIVATE -O0)
else()
  target_compile_options(jax_he_cpu PRIVATE -O1)
endif()
