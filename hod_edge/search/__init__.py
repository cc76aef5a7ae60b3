"""Exact nearest neighbours in hyperbolic space, and the choice of rows worth searching."""
