"""Hindsight relabelling (Andrychowicz et al., 2017): replaying a step as if its goal had been one that was reached later."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import GoalSelectionStrategy

from sb3_silfd.data.vec_layers import raw_observation_space
from sb3_silfd.replay.demo_buffer import DemoReplayBuffer, Targets
from sb3_silfd.replay.views import along, later_rows
from sb3_silfd.utils.checks import as_number

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Hindsight(NamedTuple):
    """
    :param share: The chance that a step is relabelled
    :param final: Take the last goal that its episode achieved, and not any later one
    """

    share: float
    final: bool = False

    @classmethod
    def from_kwargs(cls, kwargs: dict[str, Any]) -> Hindsight:
        """Read the arguments of SB3's ``HerReplayBuffer``."""
        rest = dict(kwargs)
        n_goals = as_number("n_sampled_goal", rest.pop("n_sampled_goal", 4), float)
        strategy = rest.pop("goal_selection_strategy", "future")
        strategy = (strategy.name if isinstance(strategy, GoalSelectionStrategy) else str(strategy)).lower()
        if strategy not in ("future", "final"):
            raise ValueError(f'goal_selection_strategy must be "future" or "final", not {strategy!r}')
        if rest.pop("copy_info_dict", False):
            raise ValueError("`copy_info_dict` cannot be used: demonstrations have no infos to give to compute_reward.")
        if rest:
            raise ValueError(f"`replay_buffer_kwargs` takes n_sampled_goal and goal_selection_strategy, not {', '.join(rest)}")
        return cls(n_goals / (n_goals + 1), strategy == "final")

    def relabel(
        self,
        env: VecEnv,
        buffer: DemoReplayBuffer,
        rows: np.ndarray,
        horizons: Sequence[int],
        normalize_reward: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> tuple[np.ndarray, Targets]:
        """
        A new goal for each of ``rows``, and what ``buffer.targets`` would give under those goals.

        An n-step sum stops where the goal was achieved, since the actions after that were not meant to stay there.
        """
        goal_rows = later_rows(buffer, rows, np.ones(len(rows)) if self.final else buffer.rng.random(len(rows)))[:, None]
        paths = buffer.follow(rows, max(horizons))
        paths = np.where((paths == goal_rows).cumsum(axis=1) > 0, goal_rows, paths)
        goals, achieved = (buffer.take(f"obs/{ACHIEVED}", part.ravel()) for part in (goal_rows, paths[:, 1:]))
        rewards = np.zeros(paths.shape, np.float32)
        rewards[:, :-1] = goal_rewards(env, achieved, goals.repeat(max(horizons), axis=0)).reshape(len(rows), -1)
        returns, discounts, next_rows = along(buffer, paths, normalize_reward(rewards), horizons, buffer.gamma)
        next_obs = buffer.obs(next_rows.ravel())
        next_obs[DESIRED] = np.concatenate([goals] * len(horizons))
        return goals, Targets(returns, discounts, next_obs)


def goal_rewards(env: VecEnv, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """The env's ``compute_reward`` for a batch of ``B`` pairs of goals, shape (B,)."""
    rewards = np.asarray(env.env_method("compute_reward", achieved, desired, np.full(len(achieved), {}), indices=[0])[0])
    if rewards.size != len(achieved):
        raise ValueError(f"compute_reward must take a batch: it gave shape {rewards.shape} for {len(achieved)} pairs of goals")
    return rewards.ravel()


def check_goal_env(env: VecEnv) -> None:
    """Raise unless the steps of ``env`` can be relabelled."""
    space = raw_observation_space(env)
    if not isinstance(space, spaces.Dict) or not {ACHIEVED, DESIRED} <= set(space.spaces):
        raise ValueError(f"Hindsight relabelling needs Dict observations with `{ACHIEVED}` and `{DESIRED}`.")
    if env.observation_space[DESIRED].shape != space[DESIRED].shape:  # type: ignore[index]
        raise ValueError("Hindsight relabelling cannot take goals that are stacked or transposed.")
    if not env.has_attr("compute_reward"):
        raise ValueError("Hindsight relabelling needs an env with `compute_reward(achieved_goal, desired_goal, info)`.")
