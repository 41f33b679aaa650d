"""Kernels, as far as they are the same on every target."""
