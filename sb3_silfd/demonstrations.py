"""A set of demonstration episodes."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, overload

import gymnasium as gym
import numpy as np

from sb3_silfd.data.env_info import EnvInfo, gym_wrappers, opened
from sb3_silfd.data.episode import Episode, Recording, concatenated
from sb3_silfd.data.loading import load
from sb3_silfd.data.names import Columns
from sb3_silfd.data.options import MAX_BYTES, ReadOptions
from sb3_silfd.data.readers.native import write_native
from sb3_silfd.data.steps import episodes_from_dicts
from sb3_silfd.data.summary import summarize

if TYPE_CHECKING:
    from sb3_silfd.acting.driver import PolicySource


class Demonstrations(Sequence[Episode]):
    """
    A sequence of episodes. Slices and sums share their arrays with the original.

    :param episodes: ``Episode`` objects, or dicts with ``observations`` (T or T + 1 rows), ``actions``
        and optionally ``rewards``, ``terminated``, ``truncated`` and ``action_masks``
    :param env_info: What is known of the environment that they come from
    :param notes: What was read and what was inferred, for the printed summary
    """

    def __init__(
        self, episodes: Iterable[Episode | Mapping[str, Any]] = (), env_info: EnvInfo | None = None, notes: Iterable[str] = ()
    ) -> None:
        self.episodes = tuple(episodes_from_dicts(episodes))
        self.env_info = env_info or EnvInfo()
        self.notes = tuple(dict.fromkeys(notes))

    @classmethod
    def load(
        cls,
        source: Any,
        env: Any = None,
        allow_pickle: bool = False,
        *,
        columns: Columns | None = None,
        clip_actions: bool = False,
        padding: str | None = None,
        raw: bool | None = None,
        require_episodes: bool = True,
        max_bytes: int = MAX_BYTES,
    ) -> Demonstrations:
        """
        Read demonstrations in any supported layout, which is recognised from the source.

        :param source: A file, a folder, a Minari id, an object in memory, or a list of these
        :param env: An env id, env or VecEnv. The data is checked against its spaces and cast to them,
            and its time limit tells truncation from termination where the source does not.
        :param allow_pickle: Read sources that need unpickling, which can run any code: only for files you trust
        :param columns: The source's own names for fields, such as ``{"observations": ["x", "v"], "group": "operator"}``.
            A list joins columns, a dict gives the keys of Dict observations, and None ignores a field.
        :param clip_actions: Clip actions to the env's bounds, now or once an env is known, instead of refusing them
        :param padding: Which rows are not steps: each episode's ``"first"`` or ``"last"``, its first reward and last action
            (``"both"``), the ``"reset"`` step of a gymnasium vector env, or ``"none"``. By default the data must show it.
        :param raw: True passes the data through the env's observation and reward wrappers, and False never does.
            By default that happens if the data fits only the env beneath them.
        :param require_episodes: Refuse steps with rewards that make no episodes, instead of keeping them without the rewards
        :param max_bytes: Files whose arrays declare more than this in all are refused
        """
        with opened(env) as env:
            env_info, wrappers = EnvInfo() if env is None else EnvInfo.of(env), gym_wrappers(env)
            options = ReadOptions(
                env_info, wrappers, allow_pickle, columns or {}, clip_actions, padding, raw, require_episodes, max_bytes
            )
            loaded = load(source, options)
        notes = [f"source: {os.fspath(source)}"] if isinstance(source, str | os.PathLike) else []
        return cls(loaded.episodes, loaded.env_info, [*notes, *loaded.notes])

    @classmethod
    def record(
        cls, env: Any, policy: PolicySource, n_episodes: int = 10, seed: int | None = None, deterministic: bool = True
    ) -> Demonstrations:
        """
        Run a policy and keep its episodes, with action masks if the env has ``action_masks()`` or ``info["action_mask"]``.

        Observations and rewards are stored raw, even if the model sees them through VecNormalize or VecFrameStack.
        Ctrl-C stops the recording, and the finished episodes are returned.

        :param env: An env id, env or VecEnv
        :param policy: An SB3 model, a saved model's path, or a function from observation to action
        :param n_episodes: How many episodes to record
        :param seed: Seeds the first reset and the env's action space
        :param deterministic: Passed to a model's ``predict``
        """
        from sb3_silfd.acting.recording import run_episodes  # It needs torch, which reading a file does not.

        if n_episodes < 0:
            raise ValueError(f"n_episodes: expected zero or more, got {n_episodes}")
        episodes: list[Episode] = []
        with opened(env) as env:
            env_info = EnvInfo.of(env)
            try:
                for episode in islice(run_episodes(env, policy, seed, deterministic), n_episodes):
                    episodes.append(episode)
                if not isinstance(env, gym.Env):
                    env.env_method("reset", indices=0)  # A VecEnv's users count on finished envs having been reset.
            except KeyboardInterrupt:
                if not episodes:
                    raise
                warnings.warn(f"Recording was interrupted: {len(episodes)} of {n_episodes} episodes are kept", stacklevel=2)
        return cls(episodes, env_info)

    def save(self, path: str | os.PathLike) -> None:
        """Write one pickle-free ``.npz`` file at exactly ``path``. An interrupted save leaves the old file whole."""
        write_native(self.recording, path)

    @property
    def recording(self) -> Recording:
        """The episodes, ``env_info`` and notes, in the form in which readers and writers exchange them."""
        return Recording(self.episodes, self.env_info, self.notes)

    def with_episodes(self, episodes: Iterable[Episode]) -> Demonstrations:
        """Other episodes with the same ``env_info`` and notes."""
        return Demonstrations(episodes, self.env_info, self.notes)

    def without_rewards(self) -> Demonstrations:
        """The same episodes with their rewards dropped."""
        return self.with_episodes(replace(episode, rewards=None) for episode in self)

    @property
    def ids(self) -> list[int | str]:
        """What the source calls each episode or, where it does not, the episode's position."""
        return [index if episode.id is None else episode.id for index, episode in enumerate(self)]

    @property
    def groups(self) -> list[str | None]:
        """Each episode's group, such as its operator's name; None where the source gives none."""
        return [episode.group for episode in self]

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps in each episode."""
        return np.array([len(episode) for episode in self], dtype=np.int64)

    @property
    def n_steps(self) -> int:
        """The number of steps in all episodes together."""
        return int(self.lengths.sum())

    @property
    def has_rewards(self) -> bool:
        """Whether every episode has rewards."""
        return all(episode.rewards is not None for episode in self)

    @property
    def returns(self) -> np.ndarray:
        """Each episode's undiscounted sum of rewards. Missing rewards are an error, never zeros."""
        self.check_rewards()
        return np.array([np.sum(episode.rewards, dtype=np.float64) for episode in self])  # type: ignore[arg-type]

    def check_rewards(self) -> None:
        """Raise unless every episode has rewards."""
        for name, episode in zip(self.ids, self, strict=True):
            if episode.rewards is None:
                raise ValueError(
                    f"episode {name}, rewards: expected {len(episode)} values, got none. "
                    "SILfIL learns from demonstrations without rewards."
                )

    @property
    def scores(self) -> np.ndarray:
        """
        The returns made fit for ranking: an episode gains nothing by having been stopped early.

        One that did not terminate is charged for the steps that it lacks, up to the time limit or the longest episode,
        at the lowest mean reward of any episode, if that is negative. A fragment ranks below every other episode.
        """
        terminated = np.array([episode.terminated for episode in self], bool)
        fragments = np.array([episode.fragment for episode in self], bool)
        return ranking_scores(self.returns, self.lengths, terminated, self.env_info.max_episode_steps or 0, fragments)

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.episodes)

    @overload
    def __getitem__(self, index: int) -> Episode: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Demonstrations: ...

    def __getitem__(self, index: Any) -> Episode | Demonstrations:
        """One episode for an integer; ``Demonstrations`` for a slice, a list of indices or a boolean mask."""
        if isinstance(index, int | np.integer):
            return self.episodes[index]
        return self.with_episodes(self.episodes[i] for i in np.arange(len(self))[index])

    def __add__(self, other: Demonstrations) -> Demonstrations:
        return concatenate([self, other]) if isinstance(other, Demonstrations) else NotImplemented

    def __repr__(self) -> str:
        return f"Demonstrations({len(self)} episodes, {self.n_steps} steps)"

    def __str__(self) -> str:
        return summarize(self.recording)


def ranking_scores(
    returns: np.ndarray, lengths: np.ndarray, terminated: np.ndarray, time_limit: int, fragments: np.ndarray | None = None
) -> np.ndarray:
    """See ``Demonstrations.scores``. ``time_limit`` is 0 where there is none."""
    missing_steps = np.where(terminated, 0, lengths.max(initial=time_limit) - lengths)
    scores = returns + missing_steps * np.min(returns / lengths, initial=0.0)
    if fragments is not None and not fragments.all():
        worst = scores[~fragments].min()
        scores[fragments] = np.minimum(scores[fragments], worst - 1e-6 * max(1, abs(worst)))
    return scores


def concatenate(parts: Sequence[Demonstrations]) -> Demonstrations:
    """All episodes of ``parts``, in order."""
    joined = concatenated([part.recording for part in parts])
    return Demonstrations(joined.episodes, joined.env_info, joined.notes)
