"""Opening a saved model without being told its algorithm."""

import io
import json
import os
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, open_path
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.data.vec_layers import stages
from sb3_silfd.utils.algorithms import ALGORITHM_MODULES
from sb3_silfd.utils.observations import take_rows

# SB3 records the policy's class alone. Any algorithm with that policy predicts the same.
_STOCK: tuple[type[BaseAlgorithm], ...] = (RecurrentPPO, MaskablePPO, PPO, DQN, QRDQN, TD3, SAC, TQC, CrossQ, ARS)


def read_attributes(path: str | Path | io.BufferedIOBase) -> dict[str, Any]:
    """The attributes in a model's archive, without unpickling: those that are not plain JSON stay encoded."""
    file = open_path(path, "r", suffix=None if str(path).endswith(".zip") else "zip")
    try:
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a saved model: {error}") from error
    finally:
        if file is not path:
            file.close()


def load_model(path: str | os.PathLike[str], device: th.device | str = "auto") -> BaseAlgorithm:
    """Open a model of this package, SB3 or sb3-contrib for ``predict``."""
    path = os.fspath(path)
    if archive := read_attributes(path).get("_archive"):
        name = archive["algorithm"]
        if name not in ALGORITHM_MODULES:
            raise ValueError(f"{path} holds a {name} model, which this release does not have. Open it with its own class.")
        return getattr(import_module(ALGORITHM_MODULES[name]), name).load(path, device=device)

    data, _, _ = load_from_zip_file(path, device=device)
    assert data is not None
    for algorithm in _STOCK:
        if issubclass(data["policy_class"], tuple(algorithm.policy_aliases.values())):
            return algorithm.load(path, device=device, custom_objects={"buffer_size": 1})
    raise ValueError(f"{path} has the policy {data['policy_class'].__name__}, which belongs to no algorithm known here")


def wrapper_notes(model: BaseAlgorithm) -> dict[str, bool]:
    """What an archive records of the wrappers that its model's observations came through."""
    if model.env is None:
        return {key: value for key, value in getattr(model, "_archive", {}).items() if key in ("normalized", "transposed")}
    transposed = any(isinstance(stage, VecTransposeImage) and not stage.skip for stage in stages(model.env))
    return {"normalized": EnvView(model.env).normalizes_obs, "transposed": transposed}


def was_normalized(model: BaseAlgorithm) -> bool | None:
    """Whether the model learned on observations from ``VecNormalize``; None if nothing says so and nothing denies it."""
    if (normalizer := model.get_vec_normalize_env()) is not None:
        return normalizer.norm_obs
    if (recorded := getattr(model, "_archive", {}).get("normalized")) is not None:
        return recorded
    # Other archives do not say, but hold the last observation before and after VecNormalize.
    original, space = model._last_original_obs, model.observation_space
    if original is None:
        return None
    if not isinstance(model, OffPolicyAlgorithm):
        return True
    # These fill in both in any case, so only a value outside the space gives it away.
    last = model._last_obs
    return True if last is not None and take_rows(original, 0) in space and take_rows(last, 0) not in space else None
