"""Showing stored steps to a network exactly as the env's vector wrappers would."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecTransposeImage,
    VecVideoRecorder,
    unwrap_vec_normalize,
)
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_silfd.acting.reward_feed import VecRewardFeed
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.vec_layers import Stage, stages, wrappers_of
from sb3_silfd.utils.observations import Observations, join_observations, map_keyed, take_rows

Bystander = VecMonitor | VecCheckNan | VecVideoRecorder | VecRewardFeed

#: Statistics that weigh as many steps as this no longer move
HELD_COUNT = 1e12


def unknown_wrappers(env: object) -> list[VecEnvWrapper]:
    """The vector wrappers whose effect on observations and rewards is not known here."""
    return [wrapper for wrapper in wrappers_of(env) if not isinstance(wrapper, Stage | Bystander)]


class EnvView:
    """
    What ``VecNormalize``, ``VecFrameStack`` and ``VecTransposeImage`` do to data, in whatever order they are nested.

    Buffers keep steps in *stored form*: stacked and transposed as the policy wants them, but not normalised,
    since the statistics keep moving. Where frames are stacked after normalising, the padding at an episode's
    start is stored as NaN, and comes out of ``normalize_obs`` as the 0 that the policy sees.

    :param env: A model's env. Make a new view after ``set_env``.
    """

    def __init__(self, env: VecEnv):
        self.env = env
        self.normalizer = unwrap_vec_normalize(env)
        self._stages = stages(env)
        self._statistics: dict[Any, RunningMeanStd] = {}
        self._inner, self._outer = self._stages, self._stages[:0]
        if self.normalizer is not None and self.normalizer.norm_obs:
            if self.normalizer not in self._stages:
                raise ValueError("A wrapper outside VecNormalize changes the observation space. Put VecNormalize outside it.")
            statistics = self.normalizer.obs_rms
            self._statistics = statistics if isinstance(statistics, dict) else {None: statistics}
            position = self._stages.index(self.normalizer)
            self._inner, self._outer = self._stages[:position], self._stages[position + 1 :]
        self._window = 1 + sum(stage.stacked_obs.n_stack - 1 for stage in self._outer if isinstance(stage, VecFrameStack))
        self._frames: list[list[Observations]] = []

    @property
    def normalizes_obs(self) -> bool:
        """Whether ``VecNormalize`` is at work on the observations."""
        return bool(self._statistics)

    def empty_obs(self) -> Observations:
        """No observations, in the shapes and dtypes of the stored form."""
        space = self.env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {None: space}
        empty: dict[Any, np.ndarray] = {
            key: np.zeros((0, *(part.shape or ())), np.float32 if key in self._statistics else part.dtype)
            for key, part in parts.items()
        }
        return empty.get(None, empty)

    def stored(self, episode: Episode) -> Episode:
        """A raw episode in stored form. Its observations are copied only where they must be stacked or cast."""
        return replace(episode, observations=self._outside(_arrange(episode.observations, self._inner)))

    def raw(self, stored: Observations) -> Observations:
        """A batch in stored form as ``base_env`` gave it: the newest frames, not transposed. The result is a copy."""

        def undo(key: Any, part: np.ndarray) -> np.ndarray:
            for stage in reversed(self._stages):
                if isinstance(stage, VecFrameStack):
                    stacker = stacker_of(stage, key)
                    part = np.split(part, stacker.n_stack, stacker.stack_dimension)[-1]
                elif transposes(stage, key):
                    part = np.moveaxis(part, 1, -1)
            return part.copy()

        return map_keyed(undo, stored)

    def prime(self, demos: Iterable[Episode]) -> None:
        """Fit ``VecNormalize`` to the demonstrations if it has seen next to nothing; its statistics are then degenerate."""
        normalizer = self.normalizer
        if normalizer is None or not normalizer.training or normalizer.ret_rms.count >= 1:
            return
        for episode in demos:
            if self._statistics:
                frames = _arrange(episode.observations, self._inner)
                for key, statistics in self._statistics.items():
                    statistics.update(np.asarray(frames[key] if isinstance(frames, dict) else frames, np.float64))
            if episode.rewards is not None:
                running = np.frompyfunc(lambda total, reward: total * normalizer.gamma + reward, 2, 1)
                normalizer.ret_rms.update(running.accumulate(episode.rewards, dtype=object).astype(np.float64))

    def hold_statistics(self) -> None:
        """
        Keep ``VecNormalize``'s observation statistics where they are, once a policy has been cloned under them.

        The first states unlike any demonstrated one, such as a fall, can widen them many times over, and so shrink the
        very inputs that the clone relies on.
        """
        for statistics in self._statistics.values():
            # An input that has not moved yet has only the variance of RunningMeanStd's prior, and would saturate for good.
            size = 1 + statistics.mean**2
            statistics.var = np.where(statistics.var * statistics.count <= 2e-4 * size, size, statistics.var)
            statistics.count = HELD_COUNT

    def normalize_obs(self, stored: Observations) -> Observations:
        """What the policy would see now for a batch of observations in stored form."""
        if not self._statistics:
            return stored
        assert self.normalizer is not None
        clip, moments = self.normalizer.clip_obs, self._moments()

        def normalize(key: Any, part: np.ndarray) -> np.ndarray:
            if key not in moments:
                return part
            mean, std = moments[key]
            part = ((part - mean) / std).clip(-clip, clip).astype(np.float32)
            return np.nan_to_num(part, copy=False) if self._window > 1 else part

        return map_keyed(normalize, stored)

    def normalize_reward(self, raw_rewards: np.ndarray) -> np.ndarray:
        """What the agent would be paid now for single raw rewards. Not for returns, since each reward is clipped."""
        return raw_rewards if self.normalizer is None else self.normalizer.normalize_reward(raw_rewards)

    def reset(self, obs: Observations) -> Observations:
        """Start following the env from its latest observations, ``obs``, and return them in stored form."""
        self._frames = [[] for _ in range(self.env.num_envs)]
        return self._latest(obs)

    def step(
        self, new_obs: Observations, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> tuple[Observations, np.ndarray, dict[int, Observations]]:
        """
        Follow one ``env.step``, given what it returned.

        :return: The new observations in stored form, the raw rewards (both are copies), and for each env whose
            episode ended, its last observation in stored form
        """
        final = {}
        for index in dones.nonzero()[0].tolist():
            final[index] = self._final(infos[index]["terminal_observation"], self._frames[index])
            self._frames[index].clear()
        raw_rewards = rewards.copy() if self.normalizer is None else self.normalizer.get_original_reward()
        return self._latest(new_obs), raw_rewards, final

    def _latest(self, obs: Observations) -> Observations:
        if not self._statistics:
            return {key: part.copy() for key, part in obs.items()} if isinstance(obs, dict) else obs.copy()
        assert self.normalizer is not None
        raw = self.normalizer.get_original_obs()
        if self._window == 1:
            return self._outside(raw)
        for index, frames in enumerate(self._frames):
            frames[:] = [*frames, take_rows(raw, index)][-self._window :]
        return join_observations(np.stack, [self._newest(frames) for frames in self._frames])

    def _final(self, obs: Observations, earlier_frames: list[Observations]) -> Observations:
        """An episode's last observation in stored form. VecNormalize keeps no original of it, so undo what it did."""
        moments = self._moments()
        raw = map_keyed(lambda key, part: part * moments[key][1] + moments[key][0] if key in moments else np.array(part), obs)
        if not earlier_frames:
            return raw
        # The older frames of a stack were normalised by older statistics. Their originals are at hand.
        blank = map_keyed(lambda key, part: np.full(part.shape, np.inf) if key in moments else part, earlier_frames[-1])
        known: Any = self._newest([*earlier_frames, blank])

        def mend(key: Any, part: np.ndarray) -> np.ndarray:
            original = known if key is None else known[key]
            return np.where(np.isinf(original), part, original) if key in moments else part

        return map_keyed(mend, raw)

    def _newest(self, frames: list[Observations]) -> Observations:
        """The stored form of the last of one env's consecutive raw ``frames``."""
        return take_rows(self._outside(join_observations(np.stack, frames)), -1)

    def _outside(self, frames: Observations) -> Observations:
        """Take consecutive raw frames from the normaliser to the policy."""
        frames = map_keyed(lambda key, part: part.astype(np.float32, copy=False) if key in self._statistics else part, frames)
        return _arrange(frames, self._outer, nan_padded=list(self._statistics))

    def _moments(self) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
        """Mean and standard deviation of each normalised part, laid out like the policy's input."""
        moments = {}
        for key, statistics in self._statistics.items():
            assert self.normalizer is not None
            mean, std = (
                _arrange_part(key, moment[None].repeat(self._window, axis=0), self._outer, 0)[-1]
                for moment in (statistics.mean, np.sqrt(statistics.var + self.normalizer.epsilon))
            )
            moments[key] = mean, std
        return moments


def _arrange(frames: Observations, stages: list[Stage], nan_padded: Sequence[Any] = ()) -> Observations:
    return map_keyed(lambda key, part: _arrange_part(key, part, stages, np.nan if key in nan_padded else 0), frames)


def _arrange_part(key: Any, frames: np.ndarray, stages: list[Stage], padding: float) -> np.ndarray:
    """Stack and transpose an episode's frames, shape (T, ...), as ``stages`` would one by one."""
    for stage in stages:
        if isinstance(stage, VecFrameStack):
            stacker = stacker_of(stage, key)
            padded = np.concatenate([np.full((stacker.n_stack - 1, *frames.shape[1:]), padding, frames.dtype), frames])
            frames = np.concatenate(
                [padded[lag : lag + len(frames)] for lag in range(stacker.n_stack)], stacker.stack_dimension
            )
        elif transposes(stage, key):
            frames = VecTransposeImage.transpose_image(frames)
    return frames


def stacker_of(stage: VecFrameStack, key: Any) -> StackedObservations:
    """What stacks the part ``key`` of the observations."""
    return stage.stacked_obs if key is None else stage.stacked_obs.sub_stacked_observations[key]


def transposes(stage: Stage, key: Any) -> bool:
    """Whether ``stage`` moves the channels of the part ``key`` to the front."""
    return isinstance(stage, VecTransposeImage) and not stage.skip and (key is None or key in stage.image_space_keys)
