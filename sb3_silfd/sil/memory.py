"""Showing stored episodes to a recurrent policy."""

from dataclasses import dataclass

import numpy as np
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast.trainer import play
from sb3_silfd.common.sequences import Sequences, zero_states
from sb3_silfd.replay.sil_buffer import CHUNK, SILBuffer
from sb3_silfd.replay.views import extents, windows


@dataclass
class Memory:
    """
    Gives the rows of ``buffer`` the states in which ``policy`` would reach them.

    No state is stored, as it would go stale. Each is found by playing its episode from the start, with the present weights.

    :param window: The most steps in a window
    """

    policy: RecurrentActorCriticPolicy
    buffer: SILBuffer
    view: EnvView
    window: int

    def __post_init__(self) -> None:
        self.buffer.retire_oldest()

    def windows(self, drawn: np.ndarray) -> np.ndarray:
        """The rows of windows around some of the ``drawn`` steps, as few as hold that many. Short episodes come whole."""
        first_rows, n_before, n_left = extents(self.buffer, drawn)
        lengths = np.minimum(n_before + n_left, self.window)
        # A window is hit in proportion to its length, and then counts that many times. So it is kept in inverse proportion.
        order = np.random.choice(len(drawn), len(drawn), p=1 / lengths / np.sum(1 / lengths))
        kept = order[: np.cumsum(lengths[order]).searchsorted(len(drawn)) + 1]
        first_rows, n_before, n_left, lengths = first_rows[kept], n_before[kept], n_left[kept], lengths[kept]
        offsets = np.clip(n_before - np.random.randint(lengths), 0, n_before + n_left - lengths)
        first_rows = self.buffer.follow(first_rows, offsets.max())[np.arange(len(kept)), offsets]
        rows, valid = windows(self.buffer, first_rows, lengths.max())
        return rows[valid]

    def sequences(self, rows: np.ndarray) -> Sequences:
        """Any ``rows`` as runs of consecutive ones."""
        goes_on = (self.buffer.follow(rows[:-1], 1)[:, 1] == rows[1:]) & (rows[:-1] != rows[1:])
        firsts = np.flatnonzero(np.append(True, ~goes_on))
        return Sequences(np.diff(firsts, append=len(rows)), self._states_before(rows[firsts]))

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The critic's values of any ``rows``, shape (B,)."""
        return self._play(rows, self.sequences(rows))[0]

    def _play(self, rows: np.ndarray, sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
        return play(self.policy, self.view.normalize_obs(self.buffer.obs(rows)), sequences)

    def _states_before(self, rows: np.ndarray) -> np.ndarray:
        """Play each episode once, from one wanted row to the next, and about ``CHUNK`` steps at a time over all of them."""
        first_rows, wanted, _ = extents(self.buffer, rows)
        found, waiting = zero_states(self.policy, len(rows)), np.flatnonzero(wanted)
        if not len(waiting):
            return found
        # For each episode: the row that it has come to, that row's place in it, and the state before that row
        at, episodes = np.unique(first_rows, return_inverse=True)
        places, states = np.zeros(len(at), np.int64), zero_states(self.policy, len(at))
        while len(waiting):
            active = np.unique(episodes[waiting])
            lengths = np.full(len(at), max(CHUNK // len(active), 1))
            np.minimum.at(lengths, episodes[waiting], wanted[waiting] - places[episodes[waiting]])
            lengths = lengths[active]
            paths = self.buffer.follow(at[active], lengths.max())
            steps = paths[np.arange(paths.shape[1]) < lengths[:, None]]
            states[:, :, active] = self._play(steps, Sequences(lengths, states.take(active, axis=2)))[1]
            at[active], places[active] = paths[np.arange(len(active)), lengths], places[active] + lengths
            arrived = wanted[waiting] == places[episodes[waiting]]
            found[:, :, waiting[arrived]] = states[:, :, episodes[waiting[arrived]]]
            waiting = waiting[~arrived]
        return found
