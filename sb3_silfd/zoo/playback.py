"""Running the zoo's ``enjoy`` and ``record_video`` scripts on models that need masks or rewards to act."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
from gymnasium.envs.registration import load_env_creator
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import create_test_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.reward_feed import VecRewardFeed
from sb3_silfd.utils.optional import require
from sb3_silfd.zoo.adapter import run_zoo_script
from sb3_silfd.zoo.algorithms import ALGORITHMS, algorithm_class
from sb3_silfd.zoo.evaluation import playing_on


class _Player:
    """Stands in for the algorithm, because the scripts never show the env to the model."""

    def __init__(self, algorithm: Any):
        self.algorithm = algorithm

    def create_test_env(self, *args: Any, **kwargs: Any) -> VecEnv:
        self.env = VecRewardFeed(create_test_env(*args, **kwargs))
        return self.env

    def load(self, path: str, env: VecEnv | None = None, **kwargs: Any) -> Any:
        if issubclass(self.algorithm, OffPolicyAlgorithm):
            kwargs["buffer_size"] = 1
        return playing_on(self.algorithm.load(path, **kwargs), self.env)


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
    runs = Path(folder, algo)
    if algo in ALGORITHMS and not any(runs.glob(f"{EnvironmentName(env_id)}*")):
        raise FileNotFoundError(f"{runs} has no run on {env_id}. Train one first, or check --algo and -f.")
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
