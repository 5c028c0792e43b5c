"""Finding a saved model, and making the env that it was trained in."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import create_test_env, get_model_path, get_saved_hyperparams
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_silfd.acting.archives import read_attributes
from sb3_silfd.zoo.launch import check_env


def check_has_run(folder: str, algo: str, env_id: str) -> None:
    """Refuse a log folder that holds no run of the algorithm on the env."""
    if not any((runs := Path(folder, algo)).glob(f"{EnvironmentName(env_id)}*")):
        raise FileNotFoundError(f"{runs} has no run on {env_id}. Train one first, or check --algo and -f.")


def find_model(folder: str, algo: str, env_id: str, exp_id: int = 0, best: bool = False, checkpoint: str | None = None) -> str:
    """The path of a run's model, as the zoo's ``enjoy`` chooses it."""
    check_has_run(folder, algo, env_id)
    return get_model_path(exp_id, folder, algo, EnvironmentName(env_id), best, checkpoint)[1]


def own_statistics_path(model: Path) -> Path:
    """Where a model keeps the statistics of ``VecNormalize`` if they are not those that its run ended with."""
    return model.with_name(f"{model.name.removesuffix('.zip')}_vecnormalize.pkl")


def use_own_statistics(env: VecEnv, model: Path) -> None:
    """Give the ``VecNormalize`` of ``env`` the model's own statistics, if it has any."""
    normalizer, path = unwrap_vec_normalize(env), own_statistics_path(model)
    if normalizer is not None and normalizer.norm_obs and path.is_file():
        normalizer.obs_rms = VecNormalize.load(str(path), normalizer.venv).obs_rms


@dataclass
class SavedModel:
    """
    A model's file, and what is known of its env.

    :param run: The folder with the settings of the zoo run that it lies in, if any
    :param vecnormalize: The statistics that the user named for it
    """

    path: Path
    env_id: str | None = None
    vecnormalize: str | None = None
    run: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def at(cls, path: str, env_id: str | None = None, vecnormalize: str | None = None) -> SavedModel:
        """Look around a model's file. ``env_id`` takes the place of its run's."""
        saved = cls(Path(path).expanduser(), env_id, vecnormalize)
        known_raw = read_attributes(saved.path).get("_archive", {}).get("normalized") is False
        folder = saved.path.absolute().parent
        runs = [config.parent for config in folder.glob("*/config.yml") if config.with_name("args.yml").exists()]
        if len(runs) > 1:
            raise ValueError(f"Cannot tell which run {path} belongs to: {', '.join(map(str, runs))}")
        if runs and vecnormalize:
            raise ValueError(f"{path} lies in a zoo run, which has its own statistics: leave out --vecnormalize")
        if runs:
            saved._read_run(runs[0])
        elif not (vecnormalize or known_raw) and (statistics := sorted(folder.glob("*[vV]ec*[nN]orm*.pkl"))):
            raise ValueError(
                f"If {statistics[0]} belongs to the model, pass it with --vecnormalize; if not, move the model away from it"
            )
        return saved

    def _read_run(self, run: Path) -> None:
        self.run, self.settings = run, get_saved_hyperparams(str(run), test_mode=True)[0]
        # The zoo writes Python objects here. The run is trusted as its model is, which holds pickles.
        args = yaml.load((run / "args.yml").read_bytes(), yaml.UnsafeLoader)
        self.env_kwargs = args.get("env_kwargs") or self.settings.get("env_kwargs") or {}
        if self.env_id is None and "env" in args:
            self.env_id = getattr(args["env"], "gym_id", args["env"])
            for package in args.get("gym_packages") or ():
                import_module(package)

    def make_env(self, **env_kwargs: Any) -> VecEnv:
        """The env as the model knew it, with its run's wrappers and statistics. ``env_kwargs`` override the run's."""
        if self.env_id is None:
            raise ValueError(f"{self.path} lies in no run of `train`, so name its env with --env")
        check_env(self.env_id, ())
        env = create_test_env(
            self.env_id,
            stats_path=str(self.run) if self.run else None,
            should_render=False,
            hyperparams=dict(self.settings),
            env_kwargs={**self.env_kwargs, **env_kwargs},
        )
        use_own_statistics(env, self.path)
        return VecNormalize.load(self.vecnormalize, env) if self.vecnormalize else env
