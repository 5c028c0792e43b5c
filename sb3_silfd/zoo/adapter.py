"""All that relies on the internals of RL Baselines3 Zoo: its patched globals, and its manager's private methods."""

import argparse
import copy
import runpy
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import rl_zoo3
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from rl_zoo3 import exp_manager, utils
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.zoo.algorithms import algorithm_class
from sb3_silfd.zoo.config import evaluated, is_linear_schedule
from sb3_silfd.zoo.launch import substituted
from sb3_silfd.zoo.storage import without_password
from sb3_silfd.zoo.yaml_file import parse_yaml


def register(algo: str) -> None:
    """Put an algorithm in the zoo's table, for its scripts and its manager to find."""
    rl_zoo3.ALGOS[algo] = algorithm_class(algo)


class _StoreDict(utils.StoreDict):
    """The zoo's ``key:value`` pairs, where a value that is not Python (``base:a2c``) needs no inner quotes."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: str | None = None) -> None:
        pairs = dict(getattr(namespace, self.dest) or {})
        for pair in values:
            key, _, text = pair.partition(":")
            if not text:
                parser.error(f"{option_string} takes key:value pairs, got {pair!r}")
            try:
                super().__call__(parser, namespace, [pair], option_string)
                pairs[key] = getattr(namespace, self.dest)[key]
            except NameError, SyntaxError:
                pairs[key] = parse_yaml(text, f"{option_string} {key}")
        setattr(namespace, self.dest, pairs)


def run_zoo_script(command: str, argv: Sequence[str], **replacements: object) -> None:
    """
    Run the zoo's ``train``, ``enjoy`` or ``record-video`` script.

    :param replacements: What the script gets in place of the zoo's objects of these names. It is read anew to see them.
    """
    with ExitStack() as patches:
        patches.enter_context(substituted(sys, "argv", [f"sb3-silfd {command}", *argv]))
        for name, value in {"StoreDict": _StoreDict, **replacements}.items():
            for module in (rl_zoo3, utils, exp_manager):
                if hasattr(module, name):
                    patches.enter_context(substituted(module, name, value))
        runpy.run_module(f"rl_zoo3.{command.replace('-', '_')}", run_name="__main__")


class Manager(exp_manager.ExperimentManager):
    """The zoo's experiment manager, with public methods in place of the private ones that subclasses need."""

    #: Whether settings, arguments and the command line are written to the run's folder
    saves_config = True

    def prepare(self, keywords: dict[str, Any]) -> None:
        """Called before anything is made, to change the keywords of the algorithm's constructor in place."""

    def complete(self, keywords: dict[str, Any], saved: dict[str, Any], env: VecEnv) -> None:
        """
        Called between making the env and making the model.

        :param keywords: As for ``prepare``
        :param saved: The settings that will be saved, which may be changed too
        """

    def load_trained_agent(self, keywords: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        """Open the model of ``-i``, with the constructor's ``keywords`` that its settings amount to."""
        return super()._load_pretrained_agent(keywords, env)

    def learn_from(self, model: BaseAlgorithm, done: int) -> None:
        """The zoo's ``learn``. With ``done`` timesteps of the budget spent, the step count and schedules go on from there."""
        learn = partial(model.learn, reset_num_timesteps=not done)
        with substituted(self, "n_timesteps", max(self.n_timesteps - done, 0)):
            super().learn(SimpleNamespace(learn=learn, env=model.env, policy=model.policy))  # type: ignore[arg-type]

    def make_sampler(self, seed: int) -> BaseSampler:
        """The sampler of ``--sampler``."""
        reseeded = copy.copy(self)  # trials may be threads
        reseeded.seed = seed
        return reseeded._create_sampler(self.sampler)

    def make_pruner(self, n_evaluations: int) -> BasePruner:
        """The pruner of ``--pruner``."""
        with substituted(self, "n_evaluations", n_evaluations):
            return self._create_pruner(self.pruner)

    @staticmethod
    def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        # For any key. Unlike the zoo's, this schedule stops at 0 when the last rollout overshoots the budget.
        return {
            key: LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0) if is_linear_schedule(value) else value
            for key, value in hyperparams.items()
        }

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        register(self.algo)
        hyperparams = evaluated(hyperparams)
        if hyperparams.get("noise_type") is None:  # the zoo would hand it to the constructor
            hyperparams.pop("noise_type", None)
        self.env_kwargs = hyperparams.pop("env_kwargs", None) or {}
        self.eval_env_kwargs = getattr(self.args, "eval_env_kwargs", None) or self.env_kwargs
        self.args.env_kwargs = self.env_kwargs or None  # where `record-video` looks for them
        self.n_timesteps = hyperparams["n_timesteps"]
        with substituted(self, "verbose", 0):
            processed = super()._preprocess_hyperparams(hyperparams)
        keywords, self.env_wrapper = processed[:2]
        self.prepare(keywords)
        return processed

    def _preprocess_action_noise(
        self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv
    ) -> dict[str, Any]:
        self.complete(hyperparams, saved_hyperparams, env)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        return self.load_trained_agent(hyperparams, env)

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if not self.saves_config:
            return
        # Log folders get shared, so a database's password is left out of the saved arguments and command
        url = self.storage
        if url:
            self.args.storage = without_password(url)
        super()._save_config(saved_hyperparams)
        command = Path(self.params_path, "command.txt")
        if url and command.is_file():
            command.write_text(command.read_text().replace(url, self.args.storage))
