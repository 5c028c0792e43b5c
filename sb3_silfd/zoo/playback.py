"""Running the zoo's ``enjoy`` and ``record_video`` scripts on models that need masks or rewards to act."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import rl_zoo3
from gymnasium.envs.registration import load_env_creator
from rl_zoo3.utils import create_test_env
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.reward_feed import VecRewardFeed
from sb3_silfd.utils.observations import Observations
from sb3_silfd.utils.optional import require
from sb3_silfd.zoo.adapter import run_zoo_script
from sb3_silfd.zoo.algorithms import ALGORITHMS, algorithm_class
from sb3_silfd.zoo.saved_models import check_has_run, use_own_statistics


class _Player:
    """Stands in for the algorithm and its model, because the scripts never show the env to the model."""

    def __init__(self, algorithm: type[BaseAlgorithm]):
        self.algorithm = algorithm

    def create_test_env(self, *args: Any, **kwargs: Any) -> VecEnv:
        self.env = VecRewardFeed(create_test_env(*args, **kwargs))
        return self.env

    def load(self, path: str, env: VecEnv | None = None, **kwargs: Any) -> _Player:
        if issubclass(self.algorithm, OffPolicyAlgorithm):
            kwargs["buffer_size"] = 1
        use_own_statistics(self.env, Path(path))
        self.driver = PolicyDriver(self.algorithm.load(path, **kwargs), self.env)
        self.has_masks = is_masking_supported(self.env)
        return self

    def predict(
        self, obs: Observations, state: None, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, None]:
        self.driver.deterministic = deterministic
        masks = get_action_masks(self.env) if self.has_masks else None
        return self.driver.act(obs, episode_starts=episode_start, masks=masks), None


def _why_no_window(env_id: str) -> str | None:
    creator = gym.spec(env_id).entry_point
    metadata = getattr(load_env_creator(creator) if isinstance(creator, str) else creator, "metadata", None)
    if not isinstance(metadata, dict) or "human" in metadata.get("render_modes", ()):
        return None
    if "rgb_array" not in metadata.get("render_modes", ()):
        return f"{env_id} does not render"
    if find_spec("pygame") is None:  # gymnasium shows frames with it
        return 'a window needs pygame (pip install "sb3_silfd[video]")'
    return None


def play(command: str, algo: str, env_id: str, folder: str, zoo_argv: list[str]) -> None:
    """
    :param command: ``"enjoy"`` or ``"record-video"``
    :param folder: The log folder that ``train`` wrote to
    :param zoo_argv: Further arguments for the zoo's script
    """
    if algo in ALGORITHMS:
        check_has_run(folder, algo, env_id)
    argv = ["--algo", algo, "--env", env_id, "--folder", folder, *zoo_argv]
    if command == "record-video":
        require("moviepy", "video")
    elif "--no-render" not in argv and (reason := _why_no_window(env_id)):
        print(f"Printing returns only: {reason}")
        argv.append("--no-render")
    if algo not in ALGORITHMS:
        return run_zoo_script(command, argv)
    player = _Player(algorithm_class(algo))
    run_zoo_script(command, argv, ALGOS={**rl_zoo3.ALGOS, algo: player}, create_test_env=player.create_test_env)
