"""What ``sb3-silfd train`` adds to an experiment: settings from files and flags, Ctrl-C, resuming, and tuning."""

import signal
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

import rl_zoo3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.zoo import tuning
from sb3_silfd.zoo.algorithms import ALGORITHMS, algorithm_class
from sb3_silfd.zoo.config import checked, user_entry, with_bundled
from sb3_silfd.zoo.demo_sources import SOURCE_KEYS, located, with_demo_source
from sb3_silfd.zoo.experiment import Experiment
from sb3_silfd.zoo.results import FILE_NAME, run_rows, write_results

#: What a resumed run keeps, with the value of each when it is not written
_FIXED = {"base": "ppo", "preset": "default", "normalize": False, "policy": None, "policy_kwargs": None, "frame_stack": None}


class _StopOnInterrupt(BaseCallback):
    """Turns Ctrl-C into a stop between two steps, so that no half-made update is saved. A second one stops at once."""

    interrupted = False

    def handle(self, signal_number: int, frame: FrameType | None) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True

    def _on_step(self) -> bool:
        return not self.interrupted


class Training(Experiment):
    """The experiment manager that the zoo's ``train`` script is run with."""

    #: Hyperparameters given by flags that the zoo does not have. The script makes the instance, so a subclass sets them.
    flags: ClassVar[dict[str, Any]] = {}

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.custom_hyperparams = {**(self.custom_hyperparams or {}), **self.flags}
        self._stop = _StopOnInterrupt()
        if self.algo in ALGORITHMS:
            self.save_replay_buffer = True  # or `-i` would go on without the agent's best episodes

    def overrides(self) -> dict[str, Any]:
        """The hyperparameters given as flags."""
        trial_id = getattr(self, "trial_id", None)
        overrides = {**({} if trial_id is None else tuning.trial_settings(self, trial_id)), **(self.custom_hyperparams or {})}
        if self.n_timesteps > 0:
            overrides["n_timesteps"] = self.n_timesteps
        return overrides

    def saved_settings(self) -> dict[str, Any]:
        """The hyperparameters of the run that is being resumed, if they are beside its model."""
        if not self.continue_training:
            return {}
        settings, _ = rl_zoo3.get_saved_hyperparams(str(Path(self.trained_agent).parent / self.env_name))
        return {key: value for key, value in settings.items() if key != "normalize_kwargs"} if "policy" in settings else {}

    def read_settings(self) -> dict[str, Any]:
        """Flags override ``--conf-file``, which overrides the resumed run. Without those files, the bundled entry."""
        env_id, conf_file = self.env_name.gym_id, self.args.conf_file
        entry = user_entry(conf_file, env_id) if conf_file else None
        if conf_file and entry is None:
            print(f"{conf_file} has no entry for {env_id}: using the defaults")
        saved = self.saved_settings()
        settings = with_bundled(self.algo, env_id, self.overrides())
        if saved or entry is not None:
            settings = {"n_timesteps": settings["n_timesteps"], **saved, **(entry or {}), **self.overrides()}
        if self.env_kwargs:
            settings["env_kwargs"] = {**(settings.get("env_kwargs") or {}), **self.env_kwargs}
        return located(with_demo_source(self.algo, env_id, checked(self.algo, settings)))

    def _buffer_path(self) -> Path:
        return Path(self.trained_agent).with_name("replay_buffer.pkl")

    def _resumes_from_buffer(self) -> bool:
        """Whether the saved buffer holds the demonstrations that this run asks for, so that their file may be gone."""
        return (
            self.continue_training
            and self._buffer_path().is_file()
            and self.settings.get("demos") == self.saved_settings().get("demos")
        )

    def load_demos(self, source: Any, allow_pickle: bool) -> Demonstrations | None:
        if self._resumes_from_buffer():
            if self.algo == "silfil":  # its buffer has no pins if it was stopped before its first rollout ended
                with suppress(FileNotFoundError):
                    return super().load_demos(source, allow_pickle)
            return None
        has_cloned = self.continue_training and self.algo == "bc_ppo"
        return None if has_cloned else super().load_demos(source, allow_pickle)

    def load_trained_agent(self, keywords: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        statistics = Path(self.trained_agent).parent / self.env_name / "vecnormalize.pkl"
        if self.normalize and not statistics.is_file():
            raise FileNotFoundError(f"The run is normalised, and cannot go on without {statistics}")
        if self.algo not in ALGORITHMS:
            return super().load_trained_agent(keywords, env)
        # The model has its own settings, some converted by its constructor. `load` would overwrite them unchecked.
        saved = self.saved_settings()
        changed = {key for key, value in self.settings.items() if value != saved.get(key, _FIXED.get(key))}
        if not saved:
            changed = self.overrides().keys() - _FIXED.keys()
        if fixed := sorted(changed & _FIXED.keys()):
            raise ValueError(f"{', '.join(fixed)} cannot be changed when resuming a run")
        passed = changed | SOURCE_KEYS | {"allow_pickle", "action_noise"}
        model = algorithm_class(self.algo).load(
            self.trained_agent,
            env=env,
            seed=self.seed,
            tensorboard_log=self.tensorboard_log,
            verbose=self.verbose,
            device=self.device,
            **{key: value for key, value in keywords.items() if key in passed},
        )
        if self._resumes_from_buffer():
            print("Loading replay buffer")
            model.load_replay_buffer(self._buffer_path())  # type: ignore[attr-defined]
        return model

    def setup_experiment(self) -> Any:
        if not self.optimize_hyperparameters:
            return super().setup_experiment()
        if self.continue_training:
            raise ValueError("-optimize trains new models, so it cannot be combined with -i")
        return None

    def hyperparameters_optimization(self) -> None:
        tuning.optimize(self, fixed=self.custom_hyperparams or {})

    def learn(self, model: BaseAlgorithm) -> None:
        self.callbacks.append(self._stop)
        previous = signal.signal(signal.SIGINT, self._stop.handle)
        try:
            super().learn(model)
        except (EOFError, ConnectionError):
            if not self._stop.interrupted:  # Ctrl-C also ends the processes of `--vec-env subproc`
                raise
        finally:
            signal.signal(signal.SIGINT, previous)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        super().save_trained_model(model)
        if self._stop.interrupted:
            print(f"Stopped at {model.num_timesteps:,} timesteps. Resume with: -i {Path(self.save_path, self.env_name)}.zip")
        elif self.evaluation is not None:
            self.evaluation.verbose = 0
            mean_return = self.evaluation.finish()
            self.evaluation.eval_env.close()
            labels = {"method": self.algo, "algo": self.algo, "env": self.env_name.gym_id, "seed": self.seed}
            settings = {**self.settings, "resumed": self.trained_agent} if self.continue_training else self.settings
            write_results(Path(self.save_path, FILE_NAME), run_rows(labels, settings, self.outcome()))
            kind = "Deterministic" if self.deterministic_eval else "Stochastic"
            print(f"{kind} return: {mean_return:.6g} (mean of {self.n_eval_episodes} episodes)")
