"""Demonstrations: recording, reading, checking and storing them."""
