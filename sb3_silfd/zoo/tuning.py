"""``-optimize``: an Optuna study whose every trial is a YAML entry that ``train`` accepts."""

import copy
import math
import shlex
import tempfile
import warnings
from collections.abc import Collection, Mapping
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

import optuna
import yaml
from optuna.study import MaxTrialsCallback
from optuna.trial import TrialState
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from torch import nn

from sb3_silfd.common.on_policy import base_name
from sb3_silfd.utils.files import atomic_write
from sb3_silfd.zoo.algorithms import ALGORITHMS
from sb3_silfd.zoo.config import evaluated
from sb3_silfd.zoo.demo_sources import with_checksums
from sb3_silfd.zoo.experiment import Experiment
from sb3_silfd.zoo.identity import by_content, demos_fingerprint, fingerprint
from sb3_silfd.zoo.launch import slug
from sb3_silfd.zoo.search_spaces import sample_hyperparams
from sb3_silfd.zoo.storage import open_storage, without_password

#: Evaluations a trial unless ``--n-evaluations`` says otherwise. The zoo's one per 100k steps leaves short runs unpruned.
N_EVALUATIONS = 5
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def _named(value: Any) -> Any:
    """Replace classes with the expressions that give them in the zoo's namespace."""
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    if not isinstance(value, type):
        return value
    name = value.__name__
    module = "nn" if getattr(nn, name, None) is value else f"importlib.import_module({value.__module__!r})"
    return _Source(f"{module}.{name}")


def _writable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that YAML can hold: keywords with classes among them become a Python string, as in the zoo's files."""
    return {
        key: repr(_named(value)) if key.endswith("_kwargs") and _named(value) != value else value
        for key, value in settings.items()
    }


def _merged(settings: Mapping[str, Any], sampled: Mapping[str, Any]) -> dict[str, Any]:
    """Lay sampled values over the settings. Inside ``policy_kwargs`` and the like, what was not sampled stays."""
    merged = evaluated(settings)
    for key, value in sampled.items():
        merged[key] = {**(merged.get(key) or {}), **value} if isinstance(value, dict) else value
    return _writable(merged)


def trial_settings(manager: Experiment, trial_id: int) -> dict[str, Any]:
    """The hyperparameters that ``--trial-id`` stands for."""
    if not (manager.storage and manager.study_name):
        raise ValueError("--trial-id needs --storage and --study-name")
    storage = open_storage(manager.storage)
    if manager.study_name not in optuna.get_all_study_names(storage):
        raise ValueError(f"{without_password(manager.storage)} has no study named {manager.study_name!r}")
    trials = optuna.load_study(study_name=manager.study_name, storage=storage).trials
    if not 0 <= trial_id < len(trials) or "tuned" not in trials[trial_id].user_attrs:
        raise ValueError(f"The study {manager.study_name!r} has no trial {trial_id} made by sb3-silfd")
    return trials[trial_id].user_attrs["tuned"]


class _Objective:
    """
    Trains and scores one trial.

    :param manager: The command's flags
    :param fixed: Keys whose given values the search must leave alone
    """

    def __init__(self, manager: Experiment, fixed: Collection[str]):
        self.manager, self.fixed = manager, fixed
        self.settings = _writable(manager.read_settings())
        try:
            yaml.safe_dump(self.settings)
        except yaml.YAMLError as error:
            raise ValueError(f"-optimize writes YAML, which cannot hold {error.args[-1]!r}: give its dotted name") from error
        self.demos = None
        # One model is built before the study opens, so that bad demonstrations or settings end the command
        with tempfile.TemporaryDirectory() as folder:
            experiment, model = self._set_up(self.settings, folder, manager.seed)
            with closing(model.env), closing(experiment.evaluation.eval_env):
                self.demos, self.n_actions, self.n_envs = experiment.demos, experiment.n_actions, experiment.n_envs

    def _set_up(self, settings: dict[str, Any], folder: str, seed: int) -> tuple[Any, Any]:
        manager = self.manager
        experiment = Experiment.of(
            manager.algo,
            manager.env_name.gym_id,
            settings,
            folder,
            seed=seed,
            eval_freq=math.ceil(settings["n_timesteps"] / (manager.n_evaluations or N_EVALUATIONS)),
            n_eval_episodes=manager.n_eval_episodes,
            n_eval_envs=manager.n_eval_envs,
            vec_env_type=manager.args.vec_env,
            device=manager.device,
            verbose=int(manager.verbose >= 2),
        )
        experiment.args, experiment.demos = copy.copy(manager.args), self.demos
        experiment.evaluation_seed = 0  # all trials, of whichever worker, are scored on the same starts
        experiment.saves_config = False  # the study keeps it
        return experiment, experiment.setup_experiment()[0]

    def identity(self) -> str:
        """What the trials of one study must have in common for their scores to compare, on whichever machine."""
        manager = self.manager
        demos = None if self.demos is None else demos_fingerprint(self.demos)
        settings = by_content(with_checksums({**self.settings, "demos": None}))
        evaluation = [manager.n_eval_episodes, manager.n_eval_envs, manager.n_evaluations or N_EVALUATIONS]
        evaluation.append(by_content(manager.args.eval_env_kwargs))
        return fingerprint([manager.algo, manager.env_name.gym_id, settings, sorted(self.fixed), demos, evaluation])

    def _sample(self, trial: optuna.Trial) -> dict[str, Any]:
        algo = self.manager.algo
        if algo in ALGORITHMS:
            return sample_hyperparams(algo, trial, base_name(self.settings.get("base", "ppo")))
        if algo not in HYPERPARAMS_SAMPLER:
            raise ValueError(f"The zoo has no search space for {algo}")
        her = "Her" in str(self.settings.get("replay_buffer_class"))
        her_args = {"using_her_replay_buffer": her, "her_kwargs": evaluated(self.settings).get("replay_buffer_kwargs", {})}
        sampled = HYPERPARAMS_SAMPLER[algo](trial, self.n_actions, self.n_envs, her_args)
        if sampled.pop("action_noise", None) is not None:
            sampled |= {key: trial.params[key] for key in ("noise_type", "noise_std")}
        return sampled

    def __call__(self, trial: optuna.Trial) -> float:
        # Workers started with one --seed, and restarts, would otherwise propose the same values
        seed = (self.manager.seed + trial.number) % 2**32
        trial.study.sampler = self.manager.make_sampler(seed)
        sampled = {key: value for key, value in self._sample(trial).items() if key not in self.fixed}
        settings = _merged(self.settings, sampled)
        trial.set_user_attr("tuned", {key: settings[key] for key in sampled})

        def should_stop(point: dict[str, float]) -> bool:
            trial.report(point["return"], int(point["timesteps"] // experiment.eval_freq))
            return trial.should_prune()

        kept = self.manager.optimization_log_path
        with nullcontext(str(Path(kept, f"trial_{trial.number}"))) if kept else tempfile.TemporaryDirectory() as folder:
            experiment, model = self._set_up(settings, folder, seed)
            experiment.evaluation.should_stop = should_stop
            try:
                experiment.run(model)
            except (ValueError, AssertionError, RuntimeError) as error:
                if all(weights.isfinite().all() for weights in model.policy.parameters()):
                    raise
                raise optuna.TrialPruned("Its weights diverged") from error
        if experiment.evaluation.stopped or not math.isfinite(experiment.evaluation.last_mean_reward):
            raise optuna.TrialPruned
        return experiment.evaluation.last_mean_reward


def _report(study: optuna.Study, objective: _Objective, stem: Path) -> None:
    manager, env_id = objective.manager, objective.manager.env_name.gym_id
    if not study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        raise ValueError("No trial was completed, so there is no best one to write")
    with atomic_write(f"{stem}.csv") as file:
        study.trials_dataframe().to_csv(file, index=False)
    best = study.best_trial
    entry = yaml.safe_dump({env_id: {**objective.settings, **best.user_attrs["tuned"]}})
    with atomic_write(f"{stem}.yml") as file:
        file.write(f"# Trial {best.number}, the best of {len(study.trials)}: return {best.value:.6g}\n{entry}".encode())
    packages = ["--gym-packages", *manager.args.gym_packages] if manager.args.gym_packages else []
    command = shlex.join(["sb3-silfd", "train", "--algo", manager.algo, "--env", env_id, "-conf", f"{stem}.yml", *packages])
    print(
        f"{entry}Best of {len(study.trials)} trials: number {best.number}, return {best.value:.6g}. Train with it:\n{command}"
    )


def optimize(manager: Experiment, fixed: Collection[str]) -> None:
    """
    Run this worker's trials of a study, and write the best trial so far and a table of all.

    :param manager: The command's flags
    :param fixed: Keys whose given values the search must leave alone
    """
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    objective = _Objective(manager, fixed)
    identity = objective.identity()
    name = manager.study_name or f"{manager.env_name}_{identity}"
    stem = Path(manager.log_path, f"study_{slug(name)}")
    location = manager.storage or f"{stem}.log"
    pruner = manager.make_pruner(manager.n_evaluations or N_EVALUATIONS)
    study = optuna.create_study(
        storage=open_storage(location), study_name=name, pruner=pruner, direction="maximize", load_if_exists=True
    )
    if study.user_attrs.get("identity", None if study.trials else identity) != identity:
        raise ValueError(
            f"The study {name!r} has other settings or demos, so scores would not compare. Use a new --study-name."
        )
    study.set_user_attr("identity", identity)
    print(f"Study {name} in {without_password(location)}. The same command in another shell adds a worker.")

    n_trials, callbacks = manager.n_trials, []
    if manager.max_total_trials is not None:
        # Running trials do not count, since their workers may be dead
        n_trials = max(manager.max_total_trials - len(study.get_trials(deepcopy=False, states=_FINISHED)), 0)
        callbacks.append(MaxTrialsCallback(manager.max_total_trials, states=_FINISHED))
    with suppress(KeyboardInterrupt):
        study.optimize(objective, n_trials=n_trials, n_jobs=manager.n_jobs, callbacks=callbacks, gc_after_trial=True)
    _report(study, objective, stem)
