"""Kernels that find the values at given ordinals of each row."""
