"""Helpers that know nothing of demonstrations, and load no torch."""
