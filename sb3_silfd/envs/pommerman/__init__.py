"""Pommerman: a Numba engine, a one-against-one task on it, and an expert for that task."""
