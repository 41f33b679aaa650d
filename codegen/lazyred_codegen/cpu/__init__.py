"""The CPU target: explicit SIMD, as LLVM IR."""
