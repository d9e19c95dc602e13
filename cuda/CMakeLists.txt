file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
# The instances of the transform kernels come first: they take longest to compile.
set(instances ${kernels})
list(FILTER instances INCLUDE REGEX "/instances/[^/]+$")
list(REMOVE_ITEM kernels ${instances})
add_library(jax_he_cuda STATIC ${instances} ${kernels})
set_target_properties(jax_he_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
                      CUDA_VISIBILITY_PRESET hidden)
target_compile_options(jax_he_cuda PRIVATE --expt-relaxed-constexpr --extended-lambda
                       -Xfatbin=-compress-all)
