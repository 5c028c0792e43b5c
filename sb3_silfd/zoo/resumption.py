"""``sb3-silfd train --resume``: going on with a run in its own folder, to its original budget."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_silfd.zoo.checkpoints import RunFolder
from sb3_silfd.zoo.identity import is_same
from sb3_silfd.zoo.training import Training


class _FinishedError(Exception):
    """Nothing is left to do."""


class Resumption(Training):
    """Starts from the latest checkpoint or, if the run did not live to write one, from where the run itself began."""

    saves_config = False

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        assert self.flags.resumed is not None
        self.earlier = self.folder = self.flags.resumed
        self.flags.cleanup.enter_context(self.folder.lock())
        self.save_path, self.params_path = str(self.folder.path), str(self.folder.params)
        self.arguments = self.folder.arguments()
        self.args.eval_env_kwargs = self.args.eval_env_kwargs or self.arguments.get("eval_env_kwargs")
        self.checkpoint = next(reversed(self.folder.checkpoints()), None)
        self.began_from = self.arguments.get("trained_agent", "")
        self.trained_agent = str(self.checkpoint.model) if self.checkpoint else self.began_from
        self.continue_training = bool(self.trained_agent)
        self.origin = RunFolder(Path(self.trained_agent).parent, self.folder.env_id) if self.trained_agent else None

    def prepare(self, keywords: dict[str, Any]) -> None:
        super().prepare(keywords)
        saved, now, then = self.folder.settings(), self.args.fingerprints, self.arguments.get("fingerprints", {})
        data = now.keys() & then.keys()
        changed = {key for key in data if now[key] != then[key]}
        changed |= {
            key for key in self.settings.keys() - data - {"allow_pickle"} if not is_same(self.settings[key], saved.get(key))
        }
        for name in ("seed", "eval_episodes", "eval_env_kwargs"):
            if getattr(self.args, name) != self.arguments.get(name):
                changed.add(name)
        if changed:
            raise ValueError(
                f"{self.save_path} began with other {', '.join(sorted(changed))}, so this is not that run. "
                "Name another folder after --resume, start anew without it, or start from a model with -i."
            )
        if self.checkpoint is None and self.folder.model.is_file():
            raise _FinishedError

    def setup_experiment(self) -> Any:
        try:
            return super().setup_experiment()
        except _FinishedError:
            print(f"{self.save_path} has ended. To train its model further: -i {self.folder.model}")
            return None, {}

    def create_log_folder(self) -> None:
        self.folder.remove_checkpoints(keep=1)
        for monitor in list(self.folder.path.glob("*.monitor.csv")):  # the new monitors would overwrite them
            if (rank := monitor.name.removesuffix(".monitor.csv")).isdigit():
                names = (monitor.with_name(f"{rank}.part{number}.monitor.csv") for number in count(1))
                monitor.rename(next(name for name in names if not name.exists()))

    def learn(self, model: BaseAlgorithm) -> None:
        done = model.num_timesteps if self.checkpoint else 0
        print(f"Resuming {self.save_path} at {done:,} of {self.n_timesteps:,} timesteps")
        if self.checkpoint:
            # With the run's own seed, every restart would replay the starts of its first episodes
            model.set_random_seed(int(np.random.default_rng([self.seed, done]).integers(2**31)))
        if self.evaluation is not None:
            if self.checkpoint:
                self.checkpoint.restore(self.evaluation)
            if (path := self.folder.path / "evaluations.npz").is_file():  # the best model may be younger than the checkpoint
                with np.load(path) as evaluations:
                    self.evaluation.best_mean_reward = max(self.evaluation.best_mean_reward, *evaluations["results"].mean(1))
        self.train(model, done)
