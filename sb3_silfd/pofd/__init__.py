"""Policy Optimization from Demonstrations."""

from sb3_silfd.pofd.pofd import POfD

__all__ = ["POfD"]
