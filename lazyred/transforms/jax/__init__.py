"""Passes as operations of JAX."""
