"""Policy Optimization from Demonstrations."""
