"""Checking that a model can be exported, and running torch's exporter on it."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.archives import was_normalized
from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.env_view import unknown_wrappers
from sb3_silfd.common.export.graph import Graph
from sb3_silfd.common.export.heads import Head, head_for
from sb3_silfd.data.vec_layers import raw_observation_space, stages
from sb3_silfd.utils.files import atomic_write
from sb3_silfd.utils.optional import require
from sb3_silfd.utils.signatures import signature


def export_model(model: BaseAlgorithm, path: str | os.PathLike[str], env: VecEnv | None) -> str:
    """
    Write the deterministic policy of a model of this package, SB3 or sb3-contrib as one ONNX file, atomically.

    :param env: Gives the raw observation space, and the wrappers to put into the file
    :return: The file's inputs and outputs, a line for each
    """
    require("onnxscript", "onnx")
    if env is None and was_normalized(model):
        raise ValueError(
            "Cannot export without the statistics of VecNormalize, under which the model was trained. "
            "Load it with env=VecNormalize.load(path, vec_env) (--vecnormalize on the command line)."
        )
    if unknown := unknown_wrappers(env):
        raise ValueError(
            f"Cannot export through {type(unknown[0]).__name__}, whose effect on observations is unknown. "
            "If it has none, load the model with an env that lacks it."
        )
    if env is not None:
        PolicyDriver(model, env, name="Cannot export")  # It checks that the two fit

    make_head: Callable[[BasePolicy, VecEnv | None], Head] = getattr(model, "_export_head", lambda policy, _: head_for(policy))
    raw_space = _saved_raw_space(model) if env is None else raw_observation_space(env)
    graph = Graph(make_head(_plain_policy(model), env), raw_space, [] if env is None else stages(env)).eval()
    example, batch = graph.example(2), th.export.Dim("batch")
    with _tracing():
        try:
            # Traced here, since the ONNX exporter would fall back on a fixed batch size where the policy needs one.
            traced = th.export.export(graph, (example,), dynamic_shapes=([{0: batch} for _ in example],), strict=False)
            program = th.onnx.export(traced, dynamo=True, verbose=False)
        except RuntimeError as error:
            parts = {type(module).__name__ for module in model.policy.modules() if not _is_stock(type(module))}
            raise ValueError(
                f"Cannot export {', '.join(sorted(parts)) or type(model.policy).__name__}: torch's exporter failed with "
                f"{str(error).strip().splitlines()[0]}"
            ) from error
    assert program is not None
    _name_ends(program, [*graph.input_names, *graph.output_names])
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    with atomic_write(path) as file:
        file.write(proto.SerializeToString())
    describe = require("onnx", "onnx").helper.printable_type
    ends = {"input": proto.graph.input, "output": proto.graph.output}
    return "\n".join(f"  {kind} {value.name}: {describe(value.type)}" for kind, values in ends.items() for value in values)


def _name_ends(program: th.onnx.ONNXProgram, names: list[str]) -> None:
    """Name the inputs and outputs. The exporter would let a key such as ``"linear"`` clash with a value inside."""
    graph = program.model.graph
    for value in (*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)):
        if value.name in names:
            value.name = f"{value.name}.inner"
    for value, name in zip((*graph.inputs, *graph.outputs), names, strict=True):
        value.name = name


def _plain_policy(model: BaseAlgorithm) -> BasePolicy:
    """A copy of the policy on the CPU, without the fast path. A trained policy cannot be deep-copied."""
    kwargs = dict(model.policy_kwargs)
    if isinstance(model, OnPolicyAlgorithm) and model.use_sde:
        kwargs["use_sde"] = True
    if signature(model.policy_class).parameters.keys() & {"lr_schedule", "args"}:
        kwargs["lr_schedule"] = lambda _: 1.0
    with th.random.fork_rng([]):
        policy = model.policy_class(model.observation_space, model.action_space, **kwargs)
    policy.load_state_dict(model.policy.state_dict())
    return policy.requires_grad_(False)


def _saved_raw_space(model: BaseAlgorithm) -> spaces.Space:
    """The observation space of a model without an env, with images as its env gave them if the archive says so."""

    def raw(space: spaces.Space) -> spaces.Space:
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, raw(part)) for key, part in space.items()])
        if not is_image_space(space):
            return space
        channels, *size = space.shape or ()
        return spaces.Box(0, 255, (*size, channels), np.uint8)

    return raw(model.observation_space) if getattr(model, "_archive", {}).get("transposed") else model.observation_space


def _is_stock(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("torch", "stable_baselines3", "sb3_contrib", "sb3_silfd")


@contextmanager
def _tracing() -> Iterator[None]:
    """Turn off the distributions' checks of values, which cannot be traced, and the exporter's remarks on its internals."""
    validates, logger = th.distributions.Distribution._validate_args, logging.getLogger("torch.onnx")
    level = logger.level
    th.distributions.Distribution.set_default_validate_args(False)
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        th.distributions.Distribution.set_default_validate_args(validates)
        logger.setLevel(level)
