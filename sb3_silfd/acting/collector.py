"""Putting the steps of several envs together into episodes."""

from collections import deque
from itertools import islice
from typing import Any

import numpy as np

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.data.episode import Episode
from sb3_silfd.utils.observations import Observations, join_observations, take_rows


class EpisodeCollector:
    """
    Follows a ``VecEnv`` step by step, and hands out each episode, in stored form, as it ends.

    :param obs: The env's latest observations
    :param episode_starts: Which of them begin an episode. The other episodes are left out, as their returns are unknown.
    :param max_steps: Of longer episodes only the last steps are kept
    """

    def __init__(self, view: EnvView, obs: Observations, episode_starts: np.ndarray, max_steps: int | None = None):
        self.view = view
        #: Raw rewards so far in each env's episode
        self.returns = np.zeros(len(episode_starts))
        self._n_steps, self._starts = 0, np.zeros(len(episode_starts), int)
        #: The latest observations in stored form, and the raw rewards that came with them
        self.obs, self.rewards = view.reset(obs), np.zeros(len(episode_starts))
        self._whole = np.array(episode_starts, bool)
        self._steps: deque[tuple[Observations, np.ndarray, np.ndarray, np.ndarray | None]] = deque(maxlen=max_steps)

    @property
    def lengths(self) -> np.ndarray:
        """Steps so far in each env's episode."""
        return self._n_steps - self._starts

    def step(
        self,
        actions: np.ndarray,
        new_obs: Observations,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
        action_masks: np.ndarray | None = None,
    ) -> list[tuple[Episode, float]]:
        """
        Take the argument and the results of one ``env.step``.

        :param action_masks: Those under which ``actions`` were chosen
        :return: The episodes that have ended, each with its undiscounted raw return
        """
        stored_obs, raw_rewards, final_obs = self.view.step(new_obs, rewards, dones, infos)
        self._steps.appendleft((self.obs, actions.copy(), raw_rewards, None if action_masks is None else action_masks.copy()))
        self.obs, self.rewards = stored_obs, raw_rewards
        self.returns += raw_rewards
        self._n_steps += 1
        if not final_obs:
            return []
        ended = [
            (self._episode(index, obs, infos[index].get("TimeLimit.truncated", False)), float(self.returns[index]))
            for index, obs in final_obs.items()
            if self._whole[index]
        ]
        for index in final_obs:
            self._whole[index], self.returns[index], self._starts[index] = True, 0, self._n_steps
        for _ in range(len(self._steps) - self.lengths.max()):
            self._steps.pop()
        return ended

    def _episode(self, index: int, final_obs: Observations, truncated: bool) -> Episode:
        observations, actions, rewards, masks = zip(*reversed(list(islice(self._steps, self.lengths[index]))), strict=True)
        return Episode(
            observations=join_observations(np.array, [*(take_rows(obs, index) for obs in observations), final_obs]),
            actions=np.array([row[index] for row in actions]),
            rewards=np.array([row[index] for row in rewards]),
            action_masks=None if masks[0] is None else np.array([row[index] for row in masks]),
            terminated=not truncated,
            truncated=truncated,
        )
