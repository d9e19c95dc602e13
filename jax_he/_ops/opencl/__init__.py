"""The OpenCL back end is in jax_he/_runtime/opencl/."""
