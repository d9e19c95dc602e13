"""The OpenCL back end: transforms and products on arrays in host memory.

device.py is imported only once `he.backend("opencl")` is entered, since pyopencl is optional.
"""
