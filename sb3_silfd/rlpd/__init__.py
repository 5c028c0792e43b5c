"""Reinforcement Learning with Prior Data."""

from sb3_silfd.rlpd.rlpd import RLPD

__all__ = ["RLPD"]
