"""Deep Q-learning from Demonstrations."""
