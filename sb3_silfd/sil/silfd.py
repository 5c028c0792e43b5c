"""Self-Imitation Learning from Demonstrations."""

from sb3_silfd.replay.demos import FittedDemos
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
        self._pin(demos)

    def _check_ready(self) -> None:
        if not self._has_pins():
            raise self._missing_demos()
