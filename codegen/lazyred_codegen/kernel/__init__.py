"""The language in which kernels are written, and the code of a formula at one pair."""
