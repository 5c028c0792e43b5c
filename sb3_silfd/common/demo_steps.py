"""Demonstrations as one table of steps, for supervised learning."""

from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.utils.observations import join_observations, take_rows


class DemoBatch(NamedTuple):
    """Observations as the policy sees them, actions as the env received them, and masks if the demos have any."""

    observations: PyTorchObs
    actions: th.Tensor
    action_masks: th.Tensor | None


class DemoSteps:
    """The steps of all episodes, end to end. An episode without masks, among others with them, allows every action."""

    def __init__(self, demos: FittedDemos):
        episodes = demos.episodes
        self.observations = join_observations(
            np.concatenate, [take_rows(episode.observations, slice(len(episode))) for episode in episodes]
        )
        self.actions = np.concatenate([episode.actions for episode in episodes])
        self.action_masks = None
        shape = next((episode.action_masks.shape[1:] for episode in episodes if episode.action_masks is not None), None)
        if shape is not None:
            self.action_masks = np.concatenate(
                [np.ones((len(e), *shape), bool) if e.action_masks is None else e.action_masks for e in episodes]
            )

    def __len__(self) -> int:
        return len(self.actions)

    def get(self, rows: np.ndarray, view: EnvView, device: th.device) -> DemoBatch:
        """These rows, normalised by the env's current statistics."""
        return DemoBatch(
            obs_as_tensor(view.normalize_obs(take_rows(self.observations, rows)), device),
            th.as_tensor(self.actions[rows], device=device),
            None if self.action_masks is None else th.as_tensor(self.action_masks[rows], device=device),
        )
