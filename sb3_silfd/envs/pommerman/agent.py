"""Lets a policy trained here play in the official engine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_silfd.envs.pommerman.encoding import N_FEATURES, features_of, mask_of
from sb3_silfd.envs.pommerman.observation import game_seen
from sb3_silfd.envs.pommerman.state import AGENT, DOWN, LAY, LEFT, RIGHT, STAY, UP

# Each action or direction after half a turn of the board
_TURNED = np.array([STAY, DOWN, UP, RIGHT, LEFT, LAY])


class PolicyAgent:
    """
    An agent with the official ``act(obs, action_space)``. List it before ``pommerman.agents.BaseAgent`` in a subclass.

    Training always starts in the upper left corner, so in any seat but the first the policy sees the board turned by half.

    :param model: A model or policy with SB3's ``predict``, trained on a Pommerman task without observation wrappers.
        A maskable one is given action masks.
    :param deterministic: Take the likeliest action instead of drawing one
    """

    def __init__(self, model: Any, deterministic: bool = True) -> None:
        super().__init__()
        if model.observation_space.shape != (N_FEATURES,):
            raise ValueError(f"Expected a model for observations of shape ({N_FEATURES},), got {model.observation_space}")
        self.model = model
        self.use_masks = isinstance(getattr(model, "policy", model), MaskableActorCriticPolicy)
        self.deterministic = deterministic

    def act(self, obs: Mapping[str, Any], action_space: Any = None) -> int:
        """
        Choose an action.

        :param obs: The official observation dict of a fully observable game
        :param action_space: Unused; the official engine passes it
        """
        game = game_seen(obs)
        seat = np.asarray(obs["board"])[tuple(obs["position"])]
        if seat < AGENT:  # Dead agents have left the board.
            return STAY
        if seat != AGENT:
            game = game_seen(_turn(obs))
        masks = {"action_masks": mask_of(game)} if self.use_masks else {}
        action, _ = self.model.predict(features_of(game), deterministic=self.deterministic, **masks)
        return int(action if seat == AGENT else _TURNED[action])


def _turn(obs: Mapping[str, Any]) -> dict[str, Any]:
    turned = {key: np.flip(obs[key]) for key in ("board", "bomb_life", "bomb_blast_strength", "flame_life")}
    directions = _TURNED[np.flip(obs["bomb_moving_direction"]).astype(int)]
    position = [len(obs["board"]) - 1 - index for index in obs["position"]]
    return {**obs, **turned, "bomb_moving_direction": directions, "position": position}
