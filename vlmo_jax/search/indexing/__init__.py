"""Brings an index up to date with its folder. JAX is imported only if there is work for it."""
