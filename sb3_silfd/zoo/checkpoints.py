"""Checkpoints: all that ``train --resume`` needs, in a folder that is laid out as a run's and appears whole or not at all."""

import os
import pickle
import shutil
import time
import warnings
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import rl_zoo3
import yaml
from huggingface_sb3 import EnvironmentName
from stable_baselines3.common.callbacks import BaseCallback

from sb3_silfd.utils.files import atomic_path
from sb3_silfd.zoo.evaluation import CurveCallback
from sb3_silfd.zoo.launch import exclusive

BUFFER_NAME, STATISTICS_NAME, _EVALUATION_NAME = "replay_buffer.pkl", "vecnormalize.pkl", "evaluation.pkl"
#: The zoo's flags that a resumed run keeps, unless they are given anew
_KEPT_FLAGS = ("seed", "eval_freq", "eval_episodes", "n_eval_envs", "save_freq", "tensorboard_log", "vec_env")


class RunFolder:
    """What ``train`` wrote for one run, or for one of its checkpoints."""

    def __init__(self, path: str | Path, env_id: str):
        self.path, self.env_id = Path(path), env_id
        self.model = self.path / f"{EnvironmentName(env_id)}.zip"
        self.params = self.path / EnvironmentName(env_id)

    @classmethod
    def latest(cls, log_folder: str, algo: str, env_id: str, seed: int | None) -> RunFolder | None:
        """The run that began last, among those of this ``seed`` if one is given."""
        name = EnvironmentName(env_id)
        runs = [cls(path.parents[1], env_id) for path in Path(log_folder, algo).glob(f"{name}_*/{name}/args.yml")]
        runs.sort(key=lambda run: (run.params / "args.yml").stat().st_mtime_ns, reverse=True)
        return next((run for run in runs if seed is None or run.arguments().get("seed") == seed), None)

    def arguments(self) -> dict[str, Any]:
        """The command's arguments, if they were saved."""
        path = self.params / "args.yml"
        # The zoo writes them with Python's tags. The models beside them hold pickles, so the folder is trusted as it is.
        return dict(yaml.unsafe_load(path.read_bytes()) or {}) if path.is_file() else {}

    def settings(self) -> dict[str, Any]:
        """The run's hyperparameters, if they were saved."""
        settings, _ = rl_zoo3.get_saved_hyperparams(str(self.params))
        return {key: value for key, value in settings.items() if key != "normalize_kwargs"} if "policy" in settings else {}

    def lock(self) -> AbstractContextManager[object]:
        """Keep other processes from training this run."""
        return exclusive(self.params / ".lock", f"{self.path} is still being trained by another process")

    def flags(self) -> list[str]:
        """The flags that set the run's seed, evaluations and logs."""
        arguments = self.arguments()
        return [f"--{name.replace('_', '-')}={arguments[name]}" for name in _KEPT_FLAGS if name in arguments]

    def checkpoints(self) -> list[RunFolder]:
        """Its checkpoints, the latest last. There are two only if the run was killed between writing and pruning."""
        paths = {int(path.name.partition("_")[2]): path for path in self.path.glob("checkpoint_[0-9]*[0-9]")}
        return [RunFolder(paths[steps], self.env_id) for steps in sorted(paths)]

    def remove_checkpoints(self, keep: int = 0) -> None:
        """Remove all but the last ``keep``, and whatever a killed writer left half-made."""
        checkpoints = self.checkpoints()
        for checkpoint in checkpoints[: len(checkpoints) - keep]:
            checkpoint.path.rename(self.path / f".partial-{checkpoint.path.name}")  # a half-removed one must not be found
        for partial in [*self.path.glob(".partial-*"), *self.params.glob(".partial-*")]:
            shutil.rmtree(partial)

    def restore(self, evaluation: CurveCallback) -> None:
        """Give ``evaluation`` the state that this checkpoint holds."""
        if (path := self.path / _EVALUATION_NAME).is_file():
            evaluation.restore(pickle.loads(path.read_bytes()))


class Checkpoints(BaseCallback):
    """
    Keeps one recent checkpoint in a run's folder.

    :param seconds: The time from the end of one to the next
    """

    def __init__(self, run: RunFolder, seconds: float, evaluation: CurveCallback | None):
        super().__init__()
        self.run, self.seconds, self.evaluation = run, seconds, evaluation
        self._due = time.monotonic() + seconds

    def _on_step(self) -> bool:
        if time.monotonic() >= self._due:
            try:
                self.save()
            except OSError as error:  # the disk may have room again by the next one
                warnings.warn(f"No checkpoint could be written, and training goes on: {error}", stacklevel=1)
            self._due = time.monotonic() + self.seconds
        return True

    def save(self) -> None:
        """Write a checkpoint, then remove the one before."""
        model, target = self.model, self.run.path / f"checkpoint_{self.model.num_timesteps:09d}"
        if target.exists():
            return
        with atomic_path(target) as path:
            checkpoint = RunFolder(path, self.run.env_id)
            checkpoint.params.mkdir(parents=True)
            for name in ("config.yml", "args.yml"):
                shutil.copy(self.run.params / name, checkpoint.params)
            model.save(checkpoint.model)
            if hasattr(model, "save_replay_buffer"):
                model.save_replay_buffer(path / BUFFER_NAME)
            if (normalizer := model.get_vec_normalize_env()) is not None:
                normalizer.save(str(checkpoint.params / STATISTICS_NAME))
            if self.evaluation is not None:
                (path / _EVALUATION_NAME).write_bytes(pickle.dumps(self.evaluation.state()))
            for file in filter(Path.is_file, path.rglob("*")):
                with file.open("r+b") as handle:
                    os.fsync(handle.fileno())
        self.run.remove_checkpoints(keep=1)
