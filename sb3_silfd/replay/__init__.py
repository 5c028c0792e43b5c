"""Stores of episodes, samplers that draw from them, and views that read them."""
