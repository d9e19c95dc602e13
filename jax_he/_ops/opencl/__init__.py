"""The OpenCL back end: transforms and products on arrays in host memory.

Its modules are imported only once `he.backend("opencl")` is entered, since pyopencl is optional.
"""
