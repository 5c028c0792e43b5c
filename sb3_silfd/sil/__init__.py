"""Self-Imitation Learning and its variants."""

from sb3_silfd.sil.bcsil import BCSIL
from sb3_silfd.sil.callback import SILCallback
from sb3_silfd.sil.sil import SIL
from sb3_silfd.sil.silfd import SILfD
from sb3_silfd.sil.silfil import SILfIL

__all__ = ["BCSIL", "SIL", "SILCallback", "SILfD", "SILfIL"]
