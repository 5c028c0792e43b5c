"""Batches of steps for sb3-contrib's recurrent policies, without padding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates


class Sequences(NamedTuple):
    """
    Divides a batch into S runs of consecutive steps, which lie one after another. Each is within one episode.

    :param lengths: Shape (S,), each 1 at least
    :param states: What the LSTMs hold before each run, float32 of shape (4, layers, S, size): the actor's hidden
        and cell states, then the critic's
    """

    lengths: np.ndarray
    states: np.ndarray

    def groups(self, device: th.device) -> Iterator[Group]:
        """The runs of each length in turn, since a policy's own methods take only runs that are equally long."""
        starts = np.cumsum(self.lengths) - self.lengths
        for length in np.unique(self.lengths):
            numbers = np.flatnonzero(self.lengths == length)
            rows = (starts[numbers, None] + np.arange(length)).ravel()
            states = as_rnn_states(self.states.take(numbers, axis=2), device)
            yield Group(numbers, rows, states, th.zeros(len(rows), device=device))


class Group(NamedTuple):
    """Which runs and which rows of a batch are meant, and the last two arguments of ``policy.evaluate_actions`` for them."""

    numbers: np.ndarray
    rows: np.ndarray
    lstm_states: RNNStates
    episode_starts: th.Tensor


def zero_states(policy: RecurrentActorCriticPolicy, n: int) -> np.ndarray:
    """The ``Sequences.states`` of ``n`` runs that begin their episodes."""
    n_layers, _, size = policy.lstm_hidden_state_shape
    return np.zeros((4, n_layers, n, size), np.float32)


def as_rnn_states(states: np.ndarray, device: th.device) -> RNNStates:
    """``Sequences.states`` as a policy takes them."""
    parts = th.as_tensor(states, device=device).unbind()
    return RNNStates(parts[:2], parts[2:])


def as_array(states: RNNStates) -> np.ndarray:
    """The reverse of ``as_rnn_states``, as a copy."""
    return th.stack([*states.pi, *states.vf]).cpu().numpy()
