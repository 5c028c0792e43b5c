"""Recorded episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.utils.observations import Observations


@dataclass(frozen=True, eq=False)
class Episode:
    """
    An episode of T steps. With neither ``terminated`` nor ``truncated`` set, the recording was cut off.

    :param observations: T rows, or T + 1 if the final observation was kept
    :param actions: T rows, as the environment received them
    :param rewards: T values, or None if they were not recorded
    :param action_masks: T rows, true where an action was allowed, or None
    :param terminated: The task itself ended, so nothing follows the last step
    :param truncated: A time limit ended the episode
    :param ending_inferred: The source says that the episode ended but not how.
        The two flags are then a guess, which an environment's time limit corrects.
    :param id: What the source calls the episode, if anything
    :param group: Who or what made the episode, such as an operator's name, if the source says
    :param fragment: These steps are only a piece of an episode, because rows of the log are lost
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    terminated: bool = False
    truncated: bool = False
    ending_inferred: bool = False
    id: int | str | None = None
    group: str | None = None
    fragment: bool = False

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def ending(self) -> str:
        """One of "terminated", "truncated" and "cut off"."""
        return "terminated" if self.terminated else "truncated" if self.truncated else "cut off"

    def __repr__(self) -> str:
        total = "no rewards" if self.rewards is None else f"return {np.sum(self.rewards):.6g}"
        return f"Episode({len(self)} steps, {total}, {self.ending})"


@dataclass(frozen=True)
class Recording:
    """Episodes, with what is known of their env and notes on how they were read."""

    episodes: Sequence[Episode]
    env_info: EnvInfo = field(default_factory=EnvInfo)
    notes: Sequence[str] = ()


def concatenated(parts: Sequence[Recording]) -> Recording:
    """All episodes of ``parts``, in order."""
    env_info = EnvInfo()
    for part in parts:
        if part.episodes and part.env_info != env_info:
            env_info = env_info.shared_with(part.env_info)
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Recording([episode for part in parts for episode in part.episodes], env_info, list(notes))


def allow_taken_actions(episode: Episode, action_space: spaces.Space | None) -> Episode:
    """Unmask the actions that were taken. A mask in ``info`` is advice: Taxi, for one, accepts the actions it masks."""
    masks = episode.action_masks
    if masks is None or not isinstance(action_space, spaces.Discrete) or masks.shape[1:] != (action_space.n,):
        return episode
    taken = episode.actions.reshape(-1, 1) - action_space.start == np.arange(action_space.n)
    return replace(episode, action_masks=masks[: len(episode)].astype(bool) | taken)
