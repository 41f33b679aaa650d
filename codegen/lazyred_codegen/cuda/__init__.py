"""The GPU target: header-free CUDA C++."""
