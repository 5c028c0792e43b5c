"""What ``sb3-silfd evaluate`` does: each model plays in the env of its own run, and all from the same starts."""

import argparse
import os
import re
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rl_zoo3.utils import get_wrapper_class

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.scoring import episode_seeds, score
from sb3_silfd.common.evaluation import Evaluation, named
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.zoo.demo_sources import load_source
from sb3_silfd.zoo.launch import one_line
from sb3_silfd.zoo.saved_models import SavedModel, find_model


def compare(args: argparse.Namespace, demos_source: dict[str, Any] | None) -> Evaluation:
    """
    :param args: Those of the command
    :param demos_source: As under ``demos:`` in a YAML file; by default that of the first run that has one
    """
    for package in args.gym_packages:
        import_module(package)
    sources = {name: str(source) for name, source in named(args.policies).items()} if args.policies else {}
    for algo in args.algo or ([] if sources else ["silfd"]):
        sources[algo] = find_model(args.folder, algo, args.env, args.exp_id, args.load_best, args.load_checkpoint)
    models = {
        name: SavedModel.at(path, args.env, args.vecnormalize) for name, path in sources.items() if not _is_function(path)
    }
    task = _agree_on_task(list(models.values()), args.env, dict(args.env_kwargs))
    demos = _demos(task, demos_source, list(models.values()))

    with ExitStack() as stack:
        players = []
        for name, source in sources.items():
            env = stack.enter_context(closing(models.get(name, task).make_env()))
            policy = models[name].path if name in models else _function(source)
            players.append((env, PolicyDriver(policy, env, not args.stochastic, None if name in models else [], name)))
        seeds = episode_seeds(args.seed, args.n_episodes)
        return Evaluation({driver.name: score(env, driver, seeds, args.max_episode_steps) for env, driver in players}, demos)


def _is_function(source: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", source)) and not os.path.exists(source)


def _function(name: str) -> Any:
    try:
        return resolve_name(name)
    except AttributeError as error:
        raise ValueError(f"Cannot find the function {name}: {error}") from error


def _agree_on_task(models: list[SavedModel], env_id: str | None, overrides: dict[str, Any]) -> SavedModel:
    """Give all models the env and the keywords of the first run among them, and return that run."""
    runs = [model for model in models if model.run is not None]
    if not runs and env_id is None:
        raise ValueError("No policy lies in a run of `train`, so name the env with --env")
    task = runs[0] if runs else SavedModel(Path(), env_id)
    task.env_kwargs = {**task.env_kwargs, **overrides}
    for model in models:
        own = model.env_id, {**model.env_kwargs, **overrides}
        if model.run is not None and own != (task.env_id, task.env_kwargs):
            raise ValueError(
                f"{task.path} was trained on {task.env_id} with {task.env_kwargs}, and {model.path} on {own[0]} with "
                f"{own[1]}. Choose one task for both with --env and --env-kwargs."
            )
        model.env_id, model.env_kwargs = task.env_id, task.env_kwargs
    return task


def _demos(task: SavedModel, source: dict[str, Any] | None, models: list[SavedModel]) -> Demonstrations | None:
    def load(source: Any, settings: dict[str, Any]) -> Demonstrations:
        assert task.env_id is not None
        wrapper = get_wrapper_class(settings)
        return load_source(source, task.env_id, task.env_kwargs, wrapper, settings.get("allow_pickle", False))

    if source is not None:
        return load(source, task.settings)
    for model in models:
        if model.settings.get("demos") is not None:
            try:
                return load(model.settings["demos"], model.settings)
            except (OSError, ValueError) as error:
                print(f"The demonstrations of {model.path} are left out. Name them with --demos. {one_line(error)}")
    return None
