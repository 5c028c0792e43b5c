"""Behavioural cloning."""

from sb3_silfd.bc.bc import BC

__all__ = ["BC"]
