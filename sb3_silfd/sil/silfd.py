"""Self-Imitation Learning from Demonstrations."""

from sb3_silfd.replay.demos import DemoStore, FittedDemos
from sb3_silfd.sil import sac
from sb3_silfd.sil.sil import SIL


class SILfD(SIL):
    """
    SIL with demonstrations of any quality. It starts from the clone of them that plays best, and keeps them in its
    buffer, where they are imitated while they beat the agent. They need rewards; ``SILfIL`` does without.

    Paper: Pshikhachev et al., "Self-Imitation Learning from Demonstrations", https://arxiv.org/abs/2203.10905

    See ``SIL`` for the parameters.
    """

    uses_demos = True

    def _use_demos(self, demos: FittedDemos) -> None:
        self._standardize()

    def _lacks_demos(self) -> bool:
        return not self._demo_store

    def _replayed_demos(self) -> DemoStore:
        return self.demo_store


SILfD.register(sac.SILfD)
