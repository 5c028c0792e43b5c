"""Which of the agent's episodes began in states like those that the good demonstrations begin in."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil.progress import WINDOW
from sb3_silfd.utils.observations import Observations, join_observations, take_rows

#: A start is covered if the critic rates it as highly as this quantile of the demonstrations' starts
QUANTILE = 0.25
# Unlike a slice, this index copies, and so keeps no episode alive
_FIRST_ROW = np.zeros(1, int)


class Starts:
    """The first observations of the latest episodes. Recordings often leave out the starts from which their player failed."""

    def __init__(self) -> None:
        self._observations: deque[Observations] = deque(maxlen=WINDOW)
        self._covered: list[bool] = []

    def add(self, episode: Episode) -> None:
        self._observations.append(take_rows(episode.observations, _FIRST_ROW))
        self._covered = []

    def covered(self, buffer: SILBuffer, lowest_level: float, values: Callable[[Observations], np.ndarray]) -> list[bool]:
        """
        A flag for each of the episodes, or none without good demonstrations. It is worked out anew once an episode is added.

        :param lowest_level: Demonstrations are good if they are over halfway from this return to the best of them
        :param values: The critic
        """
        if self._observations and not self._covered and len(buffer.demo_scores):
            is_good = buffer.demo_scores > (lowest_level + buffer.demo_scores.max()) / 2
            rows = buffer.demos.starts[is_good][:WINDOW]
            if len(rows):
                # In one batch, so that equal observations get equal values
                both = values(join_observations(np.concatenate, [buffer.obs(rows), *self._observations]))
                self._covered = (both[len(rows) :] >= np.sort(both[: len(rows)])[int(QUANTILE * len(rows))]).tolist()
        return self._covered
