"""Passes as one registered operator of torch, for tracers that record a graph."""
