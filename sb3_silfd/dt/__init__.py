"""The Decision Transformer: the network in ``model``, and its SB3 policy and algorithm."""

from sb3_silfd.dt.decision_transformer import DecisionTransformer

__all__ = ["DecisionTransformer"]
