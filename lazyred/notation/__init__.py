"""The LazyTensor notation: from what users write to a formula over their arrays."""
