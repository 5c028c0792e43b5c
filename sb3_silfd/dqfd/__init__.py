"""Deep Q-learning from Demonstrations."""

from sb3_silfd.dqfd.dqfd import DQfD

__all__ = ["DQfD"]
