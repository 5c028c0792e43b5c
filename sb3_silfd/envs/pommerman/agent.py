"""Lets a policy trained here play in the official engine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_silfd.envs.pommerman.encoding import N_FEATURES, features_of, mask_of
from sb3_silfd.envs.pommerman.observation import game_seen
from sb3_silfd.envs.pommerman.state import AGENT, DOWN, LAY, LEFT, RIGHT, STAY, UP

# For each corner of a four-player game, the axes along which the board is mirrored to bring it to the upper left
_AXES = ((), (0,), (0, 1), (1,))
# Each action or direction after mirroring along an axis
_MIRRORED = np.array([STAY, DOWN, UP, LEFT, RIGHT, LAY]), np.array([STAY, UP, DOWN, RIGHT, LEFT, LAY])


class PolicyAgent:
    """
    An agent with the official ``act(obs, action_space)``. List it before ``pommerman.agents.BaseAgent`` in a subclass.

    Training always starts in the upper left corner, so the policy sees the board mirrored as if it had started there.

    :param model: A model or policy with SB3's ``predict``, trained on a Pommerman task without observation wrappers.
        A maskable one is given action masks.
    :param deterministic: Take the likeliest action instead of drawing one
    """

    def __init__(self, model: BaseAlgorithm | BasePolicy, deterministic: bool = True) -> None:
        super().__init__()
        if model.observation_space.shape != (N_FEATURES,):
            raise ValueError(f"Expected a model for observations of shape ({N_FEATURES},), got {model.observation_space}")
        self.model = model
        self.use_masks = isinstance(getattr(model, "policy", model), MaskableActorCriticPolicy)
        self.deterministic = deterministic
        self._four_players = False

    def act(self, obs: Mapping[str, Any], action_space: Any = None) -> int:
        """
        Choose an action.

        :param obs: The official observation dict of a fully observable game
        :param action_space: Unused; the official engine passes it
        """
        game = game_seen(obs)
        seat = np.asarray(obs["board"])[tuple(obs["position"])] - np.int64(AGENT)
        if seat < 0:  # Dead agents have left the board.
            return STAY
        # Of two players the second starts opposite the first. Once two of four have died, no observation tells them apart.
        self._four_players = max(obs["alive"]) > AGENT + 1 or (self._four_players and obs["step_count"] > 0)
        axes = _AXES[seat if self._four_players else 2 * seat]
        if axes:
            game = game_seen(_mirrored_view(obs, axes))
        masks: dict[str, Any] = {"action_masks": mask_of(game)} if self.use_masks else {}
        action, _ = self.model.predict(features_of(game), deterministic=self.deterministic, **masks)
        return int(_mirrored(action, axes))


def _mirrored(directions: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    for axis in axes:
        directions = _MIRRORED[axis][directions]
    return directions


def _mirrored_view(obs: Mapping[str, Any], axes: tuple[int, ...]) -> dict[str, Any]:
    maps = {key: np.flip(obs[key], axes) for key in ("board", "bomb_life", "bomb_blast_strength", "flame_life")}
    directions = _mirrored(np.flip(obs["bomb_moving_direction"], axes).astype(int), axes)
    position = [len(obs["board"]) - 1 - index if axis in axes else index for axis, index in enumerate(obs["position"])]
    return {**obs, **maps, "bomb_moving_direction": directions, "position": position}
