"""Self-Imitation Learning from Demonstrations."""

from sb3_silfd.replay.demos import DemoStore, FittedDemos
from sb3_silfd.sil.sil import SIL


class SILfD(SIL):
    """
    SIL with demonstrations pinned in its buffer. They are imitated while they beat the agent, and ignored otherwise,
    so they may be of any quality. They need rewards; ``SILfIL`` does without.

    Paper: Pshikhachev et al., "Self-Imitation Learning from Demonstrations"

    See ``SIL`` for the parameters.
    """

    uses_demos = True

    def _use_demos(self, demos: FittedDemos) -> None:
        self._standardize(demos)
        self._pin()

    def _replayed_demos(self) -> DemoStore:
        return self.demo_store

    def _lacks_demos(self) -> bool:
        return not self._demo_store
