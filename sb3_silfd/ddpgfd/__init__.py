"""DDPG from Demonstrations."""

from sb3_silfd.ddpgfd.ddpgfd import DDPGfD

__all__ = ["DDPGfD"]
