"""What ``sb3-silfd train`` adds to an experiment: settings from files and flags, stopping, ``-i`` and tuning."""

import math
import shlex
import signal
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.common.algorithm import DemoAlgorithm
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.zoo import tuning
from sb3_silfd.zoo.algorithms import ALGORITHMS, algorithm_class
from sb3_silfd.zoo.checkpoints import BUFFER_NAME, STATISTICS_NAME, Checkpoints, RunFolder
from sb3_silfd.zoo.config import checked, user_entry, with_bundled
from sb3_silfd.zoo.demo_sources import SOURCE_KEYS, located, with_checksums, with_demo_source, with_reading_options
from sb3_silfd.zoo.evaluation import CurveCallback
from sb3_silfd.zoo.experiment import Experiment
from sb3_silfd.zoo.identity import by_content, demos_fingerprint, fingerprint, is_same
from sb3_silfd.zoo.results import FILE_NAME, run_rows, write_results
from sb3_silfd.zoo.saved_models import use_own_statistics

#: What a run that starts from a saved model keeps, with the value of each when it is not written
_FIXED = {"base": "ppo", "preset": "default", "normalize": False, "policy": None, "policy_kwargs": None, "frame_stack": None}


@dataclass(frozen=True)
class Flags:
    """
    What the flags that the zoo does not have say.

    :param settings: Hyperparameters
    :param reading: Keywords for ``Demonstrations.load``
    :param checkpoint_seconds: The time between checkpoints
    :param resumed: The run that ``--resume`` goes on with
    :param trial_id: The trial of a study to take hyperparameters from. The zoo would ignore trial 0, and misread the others.
    :param cleanup: What the command closes at its end
    """

    settings: dict[str, Any] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    checkpoint_seconds: float = math.inf
    resumed: RunFolder | None = None
    trial_id: int | None = None
    cleanup: ExitStack = field(default_factory=ExitStack)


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

    #: The script makes the instance, so a subclass sets these
    flags: ClassVar[Flags] = Flags()

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.custom_hyperparams = {**(self.custom_hyperparams or {}), **self.flags.settings}
        self._stop = _StopOnInterrupt()
        if self.algo in ALGORITHMS:
            self.save_replay_buffer = True  # or `-i` would go on without the agent's best episodes
        #: The folder of the model that training starts from, and that of the settings which it takes over
        self.origin: RunFolder | None = None
        self.earlier: RunFolder | None = None
        if self.continue_training:
            self.origin = self.earlier = RunFolder(Path(self.trained_agent).parent, self.env_name.gym_id)
        #: The model of `-i`
        self.began_from = self.trained_agent

    def overrides(self) -> dict[str, Any]:
        """The hyperparameters given as flags."""
        trial_id = self.flags.trial_id
        overrides = {**({} if trial_id is None else tuning.trial_settings(self, trial_id)), **(self.custom_hyperparams or {})}
        if self.n_timesteps > 0:
            overrides["n_timesteps"] = self.n_timesteps
        return overrides

    def read_settings(self) -> dict[str, Any]:
        """Flags override ``--conf-file``, which overrides the earlier run. Without those files, the bundled entry."""
        env_id, conf_file = self.env_name.gym_id, self.args.conf_file
        entry = user_entry(conf_file, env_id) if conf_file else None
        if conf_file and entry is None:
            print(f"{conf_file} has no entry for {env_id}: using the defaults")
        saved = self.earlier.settings() if self.earlier else {}
        settings = with_bundled(self.algo, env_id, self.overrides())
        if saved or entry is not None:
            settings = {"n_timesteps": settings["n_timesteps"], **saved, **(entry or {}), **self.overrides()}
        if self.env_kwargs:
            settings["env_kwargs"] = {**(settings.get("env_kwargs") or {}), **self.env_kwargs}
        settings = with_demo_source(self.algo, env_id, checked(self.algo, settings))
        return located(with_reading_options(settings, self.flags.reading))

    def load_demos(self, source: Any, allow_pickle: bool) -> Demonstrations | None:
        try:
            return super().load_demos(source, allow_pickle)
        except FileNotFoundError:
            # The earlier run's file may be gone if its buffer holds the demonstrations, or if it needs them no more
            if self.origin is None or source != self.origin.settings().get("demos"):
                raise
            if issubclass(algorithm_class(self.algo), DemoAlgorithm) and not (self.origin.path / BUFFER_NAME).is_file():
                raise
            return None

    def prepare(self, keywords: dict[str, Any]) -> None:
        super().prepare(keywords)
        contents = by_content(with_checksums({**self.settings, "demos": None}))
        # Saved with the arguments, to tell later whether a setting or its data has changed
        prints = {key: fingerprint(value) for key, value in contents.items() if not is_same(value, self.settings.get(key))}
        if self.demos is not None:
            prints["demos"] = demos_fingerprint(self.demos)
        elif self.origin is not None and self.settings.get("demos") is not None:
            prints["demos"] = self.origin.arguments().get("fingerprints", {}).get("demos")
        self.args.fingerprints = prints

    def load_trained_agent(self, keywords: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        assert self.origin is not None
        statistics = self.origin.params / STATISTICS_NAME
        if self.normalize and not statistics.is_file():
            raise FileNotFoundError(f"The run is normalised, and cannot go on without {statistics}")
        use_own_statistics(env, Path(self.trained_agent))
        if self.algo not in ALGORITHMS:
            return super().load_trained_agent(keywords, env)
        # The model has its own settings, some converted by its constructor. `load` would overwrite them unchecked.
        saved = self.origin.settings()
        changed = {key for key, value in self.settings.items() if not is_same(value, saved.get(key, _FIXED.get(key)))}
        if not saved:
            changed = self.overrides().keys() - _FIXED.keys()
        if fixed := sorted(changed & _FIXED.keys()):
            raise ValueError(f"{', '.join(fixed)} cannot be changed when resuming a run")
        passed = (changed | SOURCE_KEYS | {"allow_pickle", "action_noise"}) - {"demos"}
        model = algorithm_class(self.algo).load(
            self.trained_agent,
            env=env,
            seed=self.seed,
            tensorboard_log=self.tensorboard_log,
            verbose=self.verbose,
            device=self.device,
            **{key: value for key, value in keywords.items() if key in passed},
        )
        self._restore_demos(model, self.origin)
        return model

    def _restore_demos(self, model: BaseAlgorithm, origin: RunFolder) -> None:
        """Give a loaded model its buffer, and this run's demonstrations unless the buffer holds them."""
        known = origin.arguments().get("fingerprints", {}).get("demos")
        are_new = self.demos is not None and self.args.fingerprints["demos"] != known
        if not isinstance(model, DemoAlgorithm):
            if are_new and known:
                raise ValueError(f"{self.algo} clones its demonstrations once, at the start, so a trained one takes no others")
            return
        if (buffer := origin.path / BUFFER_NAME).is_file():
            print("Loading replay buffer")
            model.load_replay_buffer(buffer)  # type: ignore[attr-defined]
        if self.demos is not None and (are_new or model._lacks_demos()):
            if are_new and known:
                print("The demonstrations have changed. These take the place of the earlier ones:")
            model.set_demos(self.demos)

    def setup_experiment(self) -> Any:
        if not self.optimize_hyperparameters:
            return super().setup_experiment()
        if self.continue_training or self.flags.resumed:
            raise ValueError("-optimize trains new models, so it cannot be combined with -i or --resume")
        return None

    def hyperparameters_optimization(self) -> None:
        tuning.optimize(self, fixed=self.custom_hyperparams or {})

    def learn(self, model: BaseAlgorithm) -> None:
        self.folder = RunFolder(self.save_path, self.env_name.gym_id)
        self.flags.cleanup.enter_context(self.folder.lock())
        self.train(model, 0)

    def train(self, model: BaseAlgorithm, done: int) -> None:
        """Train until the budget is spent or a signal comes. The first ``done`` timesteps of it are spent already."""
        self._checkpoints = Checkpoints(self.folder, self.flags.checkpoint_seconds, self.evaluation)
        self.callbacks += [self._checkpoints, self._stop]
        previous = signal.signal(signal.SIGINT, self._stop.handle)
        try:
            self.learn_from(model, done)
        except EOFError, ConnectionError:
            if not self._stop.interrupted:  # the signal also ends the processes of `--vec-env subproc`
                raise
        finally:
            signal.signal(signal.SIGINT, previous)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        if self._stop.interrupted:
            self._checkpoints.init_callback(model)
            self._checkpoints.save()  # first, since a scheduler that sent the signal may not wait for long
        super().save_trained_model(model)
        if self._stop.interrupted:
            print(f"Stopped at {model.num_timesteps:,} timesteps. To go on, add: --resume {shlex.quote(self.save_path)}")
            print(f"To train with other settings, start from: -i {shlex.quote(str(self.folder.model))}")
            return
        if self.evaluation is not None:
            self._report(self.evaluation)
        self.folder.remove_checkpoints()

    def _report(self, evaluation: CurveCallback) -> None:
        evaluation.verbose = 0
        mean_return = evaluation.finish()
        evaluation.eval_env.close()
        labels = {"method": self.algo, "algo": self.algo, "env": self.env_name.gym_id, "seed": self.seed}
        settings = {**self.settings, "resumed": self.began_from} if self.began_from else self.settings
        write_results(Path(self.save_path, FILE_NAME), run_rows(labels, settings, self.outcome()))
        kind = "Deterministic" if self.deterministic_eval else "Stochastic"
        print(f"{kind} return: {mean_return:.6g} (mean of {self.n_eval_episodes} episodes)")
