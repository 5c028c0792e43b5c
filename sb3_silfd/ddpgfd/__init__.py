"""DDPG from Demonstrations."""
