"""Showing stored episodes to a recurrent policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast.trainer import play
from sb3_silfd.common.sequences import Sequences, zero_states
from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.replay.sil_buffer import CHUNK, SILBuffer
from sb3_silfd.replay.views import extents, windows

#: The standard deviation of a new LSTM's gates on standardised inputs
INPUT_GAIN = 2.0
#: Whitening fades out below this standard deviation. It is fitted on this many steps, and takes at most this many features.
MIN_STD, N_SAMPLES, MAX_WHITENED = 0.05, 10_000, 2048
#: LSTMs are cloned at this share of the learning rate. At the whole, their feedback saturates the cells within 20 steps.
RATE_SHARE = 0.1
#: Memory takes this many gradient steps to form, however few the demonstrations
MIN_STEPS = 600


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


def _lstms(policy: nn.Module) -> list[nn.LSTM]:
    both = (policy.lstm_actor, policy.lstm_critic) if isinstance(policy, RecurrentActorCriticPolicy) else ()
    return [lstm for lstm in both if isinstance(lstm, nn.LSTM)]


def initialize_memory(policy: ActorCriticPolicy, longest: int, demos: DemoStore, view: EnvView) -> None:
    """
    Initialise a new policy's LSTMs, if it has any, so that their units forget over 1 to ``longest`` steps.

    With torch's weights a unit keeps half of its state at each step, and no gradient reaches a cue 50 steps back.
    """
    lstms = _lstms(policy)
    whitening = _whitening(policy, demos, view) if lstms else None
    for lstm in lstms:
        log_scales = th.linspace(0, np.log(longest), lstm.hidden_size)
        for name, weights in lstm.named_parameters():
            if name.startswith("weight_ih"):
                nn.init.normal_(weights, std=INPUT_GAIN / np.sqrt(weights.shape[1]))
            elif name.startswith("bias"):
                input_gate, forget_gate, *_ = weights.detach().zero_().chunk(4)
                if name.startswith("bias_ih"):
                    # A unit that sums T inputs takes 1 / sqrt(T) of each, so all units' states are about as large.
                    forget_gate.copy_(log_scales)
                    input_gate.copy_(-log_scales / 2)
        if whitening is not None:
            first = lstm.get_parameter("weight_ih_l0").detach()
            first.copy_(first @ whitening)


def _whitening(policy: ActorCriticPolicy, demos: DemoStore, view: EnvView) -> th.Tensor | None:
    """
    A matrix that makes the demonstrations' features vary alike in all directions, unless they are learned or too many.

    A cue is rare, so it varies little, and would be lost among the other inputs.
    """
    if not len(demos) or list(policy.features_extractor.parameters()) or policy.features_dim > MAX_WHITENED:
        return None
    rows = np.random.default_rng(0).permutation(len(demos))[:N_SAMPLES]
    obs = obs_as_tensor(view.normalize_obs(demos.obs(rows)), policy.device)
    features = BaseModel.extract_features(policy, obs, policy.pi_features_extractor)
    variances, directions = th.linalg.eigh(features.T @ features / len(rows))
    gains = variances.clamp(min=0).sqrt() / (variances + MIN_STD**2)
    spread = (gains.square() * variances).sum().clamp(min=1).sqrt()
    return directions * gains @ directions.T * np.sqrt(policy.features_dim) / spread


def cloning_steps(policy: nn.Module, n_steps: int) -> int:
    """Gradient steps for cloning ``policy``, where one without memory would take ``n_steps``, each a quarter as costly."""
    return max(n_steps // 4, MIN_STEPS) if _lstms(policy) else n_steps


def cloning_groups(policy: nn.Module) -> list[dict[str, Any]]:
    """The policy's parameters as an optimizer's groups, with a ``rate_share`` (see ``PolicyTrainer``) for those of LSTMs."""
    slow = {weights: None for lstm in _lstms(policy) for weights in lstm.parameters()}
    others = [weights for weights in policy.parameters() if weights not in slow]
    if not slow:
        return [{"params": others}]
    # Decay would undo the time scales, and the weak signal of a cue that is only beginning to be used.
    return [{"params": others, "weight_decay": 0}, {"params": list(slow), "weight_decay": 0, "rate_share": RATE_SHARE}]
