"""Opening a saved model without being told its algorithm."""

import base64
import io
import json
import os
import re
import sys
import zipfile
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, open_path
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.data.vec_layers import stages
from sb3_silfd.utils.algorithms import ALGORITHM_MODULES
from sb3_silfd.utils.observations import take_rows

# SB3 records the policy's class alone. Any algorithm with that policy predicts the same.
_STOCK: tuple[type[BaseAlgorithm], ...] = (RecurrentPPO, MaskablePPO, PPO, DQN, QRDQN, TD3, SAC, TQC, CrossQ, ARS)


def _read_member(path: str | Path | io.BufferedIOBase, name: str) -> str:
    file = open_path(path, "r", suffix=None if str(path).endswith(".zip") else "zip")
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.read(name).decode()
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a saved model: {error}") from error
    finally:
        if file is not path:
            file.close()


def read_attributes(path: str | Path | io.BufferedIOBase) -> dict[str, Any]:
    """The attributes in a model's archive, without unpickling: those that are not plain JSON stay encoded."""
    return json.loads(_read_member(path, "data"))


def stand_ins(path: str | Path | io.BufferedIOBase, replaced: Collection[str] = ()) -> dict[str, ConstantSchedule]:
    """
    Placeholders for the schedules that an archive holds as another Python's bytecode, which would crash this one.

    Any other such attribute is refused, as acting may depend on it.

    :param replaced: Attributes that the caller has values for
    """
    with_code = {
        name: value[":type:"]
        for name, value in read_attributes(path).items()
        if isinstance(value, dict) and name not in replaced and b"CodeType" in base64.b64decode(value.get(":serialized:", ""))
    }
    if not with_code or re.search(r"Python: {}\.{}\.".format(*sys.version_info), _read_member(path, "system_info.txt")):
        return {}
    if others := [name for name, kind in with_code.items() if not re.search("'function'|Schedule'", kind)]:
        raise ValueError(
            f"{path} holds code from another version of Python, which this one cannot run, in: {', '.join(others)}. "
            f"Pass it anew: load(path, custom_objects={{'{others[0]}': ...}})."
        )
    return dict.fromkeys(with_code, ConstantSchedule(0.0))


def load_model(path: str | os.PathLike[str], device: th.device | str = "auto") -> BaseAlgorithm:
    """Open a model of this package, SB3 or sb3-contrib for ``predict``."""
    path = os.fspath(path)
    if archive := read_attributes(path).get("_archive"):
        name = archive["algorithm"]
        if name not in ALGORITHM_MODULES:
            raise ValueError(f"{path} holds a {name} model, which this release does not have. Open it with its own class.")
        return getattr(import_module(ALGORITHM_MODULES[name]), name).load(path, device=device)

    custom_objects = {**stand_ins(path), "buffer_size": 1}
    data, _, _ = load_from_zip_file(path, device=device)
    assert data is not None
    for algorithm in _STOCK:
        if issubclass(data["policy_class"], tuple(algorithm.policy_aliases.values())):
            return algorithm.load(path, device=device, custom_objects=custom_objects)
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
