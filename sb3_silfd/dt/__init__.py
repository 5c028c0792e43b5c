"""The Decision Transformer: the network in ``model``, and its SB3 policy and algorithm."""
