"""The loop that plays a policy on a ``VecEnv``, one seed for each episode."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_silfd.acting.collector import EpisodeCollector
from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.vec_layers import wrappers_of
from sb3_silfd.utils.observations import map_observations, named_arrays, take_rows


class Played(NamedTuple):
    """
    A finished episode.

    :param episode: In stored form (see ``EnvView``)
    :param score: The sum of its raw rewards
    :param seed_index: Its place in the list of seeds; None if it had no seed
    :param info: That of its last step
    :param capped: Whether ``max_length`` ended it
    :param length: Its steps, including any that ``episode`` does not keep
    """

    episode: Episode
    score: float
    seed_index: int | None
    info: dict[str, Any]
    capped: bool
    length: int


class Step(NamedTuple):
    """One step of all envs: what a callback would find in its ``locals``, and the episodes that it finished."""

    locals: dict[str, Any]
    episodes: list[Played]


def roll_out(
    env: VecEnv,
    driver: PolicyDriver,
    seeds: Sequence[int] | None = None,
    max_length: int | None = None,
    keep_steps: int | None = None,
) -> Iterator[Step]:
    """
    Reset ``env`` and step it, until each seed's episode has finished; without seeds, for ever. Stop it at any time.

    An env takes the next seed as soon as it is free. When none is left it plays on, from starts of its own.
    ``VecNormalize`` updates its statistics as usual if it is in training mode.

    :param driver: Made for ``env``
    :param max_length: Episodes are truncated at this many steps
    :param keep_steps: Of longer episodes only the last steps are kept
    """
    starter, view, has_masks = _Starter(env, seeds, max_length), EnvView(env), is_masking_supported(env)
    obs: Any = starter.beneath("reset")
    dones = np.ones(env.num_envs, bool)
    collector = EpisodeCollector(view, obs, dones, keep_steps)
    while seeds is None or starter.has_seeded_episodes():
        masks = get_action_masks(env) if has_masks else None
        shown = view.raw(collector.obs) if driver.takes_raw else obs
        actions = driver.act(shown, episode_starts=dones, rewards=collector.rewards, masks=masks)
        obs, rewards, dones, infos = starter.beneath("step", actions)
        ended = collector.step(actions, obs, rewards, dones, infos, masks)
        episodes = [
            Played(episode, score, seed_index, infos[index], capped, length)
            for (episode, score), (index, seed_index, capped, length) in zip(ended, starter.endings, strict=True)
        ]
        sent = {"actions": actions, "clipped_actions": actions, "action_masks": masks}
        yield Step({**sent, "new_obs": obs, "rewards": rewards, "dones": dones, "infos": infos}, episodes)


class _Starter(VecEnvWrapper):
    """
    Seeds and caps episodes, which a ``VecEnv``, resetting by itself, has no means for.

    It works beneath all wrappers of ``env``, so that they see the new starts as they would see any others.
    """

    def __init__(self, env: VecEnv, seeds: Sequence[int] | None, max_length: int | None):
        super().__init__(env.unwrapped)
        self._top: VecEnv = env if isinstance(env, VecEnvWrapper) else self
        self._above = wrappers_of(env)[:1]
        self._waiting = enumerate(map(int, () if seeds is None else seeds))
        self._max_length = max_length or np.inf
        self._monitored = seeds is not None and self.venv.env_is_wrapped(Monitor, 0)[0]
        self._seed_indices: list[int | None] = [None] * self.num_envs
        self._lengths = np.zeros(self.num_envs, int)
        #: For each episode that the last step ended: its env, its seed's index, whether it was capped, and its length
        self.endings: list[tuple[int, int | None, bool, int]] = []

    def beneath(self, method: str, *args: Any) -> Any:
        """Call ``reset`` or ``step`` of the whole env. Between calls, the env is as its owner made it."""
        for wrapper in self._above:
            wrapper.venv = self
        try:
            return getattr(self._top, method)(*args)
        finally:
            for wrapper in self._above:
                wrapper.venv = self.venv

    def has_seeded_episodes(self) -> bool:
        return self._seed_indices.count(None) < self.num_envs

    def _next_seed(self, index: int) -> int | None:
        self._seed_indices[index], seed = next(self._waiting, (None, None))
        return seed

    def reset(self) -> Any:
        for index in range(self.num_envs):
            if (seed := self._next_seed(index)) is not None:
                self.venv._seeds[index] = seed
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs: Any
        obs, rewards, dones, infos = self.venv.step_wait()
        self._lengths += 1
        self.endings = []
        for index in (dones | (self._lengths >= self._max_length)).nonzero()[0].tolist():
            capped, length = not dones[index], int(self._lengths[index])
            self._lengths[index] = 0
            if capped:
                dones[index] = infos[index]["TimeLimit.truncated"] = True
                infos[index]["terminal_observation"] = map_observations(np.array, take_rows(obs, index))
            elif self._monitored and "episode" not in infos[index]:
                # As for SB3's evaluate_policy, a lost life in an Atari game does not end what Monitor counts as the episode.
                self.endings.append((index, None, False, length))
                continue
            self.endings.append((index, self._seed_indices[index], capped, length))
            if (seed := self._next_seed(index)) is not None or capped:
                self.venv.reset_infos = list(self.venv.reset_infos)  # SubprocVecEnv keeps a tuple
                first, self.venv.reset_infos[index] = self.venv.env_method("reset", seed=seed, indices=index)[0]
                for name, part in named_arrays(obs).items():
                    part[index] = named_arrays(first)[name]
        return obs, rewards, dones, infos
