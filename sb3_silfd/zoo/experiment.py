"""One training run: the zoo's experiment manager, with demonstrations."""

import argparse
import copy
import shutil
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import rl_zoo3
import torch as th
from gymnasium import spaces
from rl_zoo3.callbacks import SaveVecNormalizeCallback
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_silfd.acting.scoring import episode_seeds
from sb3_silfd.common.fast import FastDummyVecEnv
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.zoo.adapter import Manager
from sb3_silfd.zoo.algorithms import ALGORITHMS
from sb3_silfd.zoo.config import checked
from sb3_silfd.zoo.demo_sources import load_source, load_teachers
from sb3_silfd.zoo.evaluation import CurveCallback
from sb3_silfd.zoo.identity import demos_fingerprint
from sb3_silfd.zoo.launch import substituted
from sb3_silfd.zoo.results import versions
from sb3_silfd.zoo.saved_models import own_statistics_path

#: Keeps the starts that choose a run's best model apart from those of ``sb3-silfd evaluate`` with the same seed
EVAL_SEED_OFFSET = 1_000_000
#: The side of the smallest image that SB3's CNN takes
_SMALLEST_IMAGE = 36


def _default_policy(algo: str, base: Any, space: spaces.Space) -> str:
    suits_cnn = is_image_space(space) and min((space.shape or ())[1:]) >= _SMALLEST_IMAGE  # channels come first by now
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if suits_cnn else "Mlp"
    has_memory = algo == "ppo_lstm" or "recurrent" in str(base).lower()
    return f"{kind}{'Lstm' if has_memory else ''}Policy"


def _has_pictures(space: spaces.Space) -> bool:
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
    return any(len(part.shape or ()) >= 3 for part in parts)


class _SaveStatistics(SaveVecNormalizeCallback):
    """Gives each model of ``--save-freq`` its own copy too, since the run's statistics go on changing."""

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0 and (normalizer := self.model.get_vec_normalize_env()) is not None:
            model = Path(self.save_path).with_name(f"rl_model_{self.num_timesteps}_steps.zip")
            normalizer.save(str(own_statistics_path(model)))
        return super()._on_step()


class Experiment(Manager):
    """
    Takes the zoo's arguments, and keeps its log folders. It adds: checked keys, demonstrations, a policy that suits the
    observations when none is named, and a learning curve evaluated with masks where the policy needs them.
    """

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        #: The hyperparameters as written in YAML, once read
        self.settings: dict[str, Any] = {}
        self.demos: Demonstrations | None = None
        self.evaluation: CurveCallback | None = None
        #: Timestep of the first evaluation; by default the zoo's, after one period
        self.first_evaluation: int | None = None
        #: Chooses the starts of all evaluations; by default the seed of the run does
        self.evaluation_seed: int = self.seed
        #: What measures the learning curve's seconds
        self.clock: Callable[[], float] = time.perf_counter
        self._envs: list[VecEnv] = []
        if self.algo in ALGORITHMS and self.vec_env_class is DummyVecEnv:
            self.vec_env_class = FastDummyVecEnv

    @classmethod
    def of(cls, algo: str, env_id: str, settings: dict[str, Any], log_folder: str, **kwargs: Any) -> Experiment:
        """
        An experiment that no command line describes.

        :param settings: All of its hyperparameters, as they would stand in a YAML entry
        :param kwargs: For the zoo's ``ExperimentManager``
        """
        args = argparse.Namespace(algo=algo, env=env_id, seed=kwargs.get("seed"))
        return cls(args, algo, env_id, log_folder, hyperparams=settings, **{"verbose": 0, **kwargs})

    def read_settings(self) -> dict[str, Any]:
        """The checked hyperparameters, as they would stand in a YAML entry."""
        return checked(self.algo, self.custom_hyperparams or {})

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self.settings = self.read_settings()
        if self.verbose > 0:
            print("Hyperparameters:", *(f"{key}: {value}" for key, value in sorted(self.settings.items())), sep="\n  ")
        return copy.deepcopy(self.settings), OrderedDict(sorted(self.settings.items()))

    def load_demos(self, source: Any, allow_pickle: bool) -> Demonstrations | None:
        """The demonstrations that ``demos:`` names."""
        return load_source(source, self.env_name.gym_id, self.env_kwargs, self.env_wrapper, allow_pickle)

    def prepare(self, keywords: dict[str, Any]) -> None:
        source = keywords.pop("demos", None)
        if source is not None and self.demos is None:
            self.demos = self.load_demos(source, keywords.get("allow_pickle", False))
        if self.demos is not None:
            keywords["demos"] = self.demos
        if keywords.get("teachers") is not None:
            keywords["teachers"] = load_teachers(keywords["teachers"])

    def complete(self, keywords: dict[str, Any], saved: dict[str, Any], env: VecEnv) -> None:
        if "policy" not in keywords:
            keywords["policy"] = saved["policy"] = _default_policy(self.algo, keywords.get("base"), env.observation_space)
        if getattr(self.args, "num_threads", -1) < 1 and not _has_pictures(env.observation_space):
            th.set_num_threads(1)  # small networks lose more to synchronising threads than they gain

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        seed = episode_seeds(self.evaluation_seed + EVAL_SEED_OFFSET, 1)[0] if eval_env else self.seed
        with substituted(self, "seed", seed):
            self._envs.append(super().create_envs(n_envs, eval_env, no_log))
        return self._envs[-1]

    def create_callbacks(self) -> None:
        with substituted(self, "eval_freq", -1):
            super().create_callbacks()
        if self.save_freq > 0:  # a checkpoint is of no use without the statistics that its inputs were scaled by
            self.callbacks.append(_SaveStatistics(save_freq=self.save_freq, save_path=self.params_path))
        if self.eval_freq > 0:
            self.evaluation = CurveCallback(
                self.create_envs(self.n_eval_envs, eval_env=True),
                period=self.eval_freq,
                seed=self.evaluation_seed + EVAL_SEED_OFFSET,
                first=self.first_evaluation,
                clock=self.clock,
                callback_on_new_best=SaveVecNormalizeCallback(save_freq=1, save_path=self.params_path),
                best_model_save_path=self.save_path,
                log_path=self.save_path,
                n_eval_episodes=self.n_eval_episodes,
                deterministic=self.deterministic_eval,
                verbose=self.verbose,
            )
            self.callbacks.append(self.evaluation)

    def create_log_folder(self) -> None:
        # Runs started at the same moment would otherwise get the same number, and overwrite each other
        while True:
            try:
                Path(self.save_path).mkdir(parents=True)
                break
            except FileExistsError:
                run_id = rl_zoo3.get_latest_run_id(self.log_path, self.env_name) + 1
                self.save_path = str(Path(self.log_path, f"{self.env_name}_{run_id}"))
        self.params_path = str(Path(self.save_path, self.env_name))
        self._made_folder = True
        super().create_log_folder()

    def setup_experiment(self) -> Any:
        self._made_folder = False
        try:
            return super().setup_experiment()
        except BaseException:
            for env in self._envs:  # Windows cannot remove a monitor's file while it is open
                with suppress(Exception):
                    env.close()
            if self._made_folder:  # left empty, it would be the "latest" run that `enjoy` opens
                shutil.rmtree(self.save_path)
            raise

    def run(self, model: BaseAlgorithm, final_episodes: int | None = None) -> None:
        """Train, then close the envs. Unlike the zoo's ``learn``, this does not take Ctrl-C for a finished run."""
        assert model.env is not None and self.evaluation is not None
        with closing(model.env), closing(self.evaluation.eval_env):
            model.learn(self.n_timesteps, callback=self.callbacks)
            if not self.evaluation.stopped:
                self.evaluation.finish(final_episodes)

    def outcome(self) -> dict[str, Any]:
        """What the results file keeps of a finished run."""
        assert self.evaluation is not None
        outcome: dict[str, Any] = {"curve": self.evaluation.curve, "versions": versions()}
        if self.demos is not None:
            outcome["demos_fingerprint"] = demos_fingerprint(self.demos)
        if self.demos is not None and self.demos.has_rewards:
            outcome |= {"demo_mean": float(self.demos.scores.mean()), "demo_best": float(self.demos.scores.max())}
        return outcome
