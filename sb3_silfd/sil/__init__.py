"""Self-Imitation Learning and its variants."""
