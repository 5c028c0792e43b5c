"""Prioritized replay with pinned demonstrations."""
