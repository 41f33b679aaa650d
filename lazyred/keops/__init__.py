"""KeOps's interface, as a thin layer over LazyTensor. Users import `lazyred.torch` or `.numpy`."""
