"""The filter of wide vectors: products of 8-bit codes decide which pairs to evaluate."""
