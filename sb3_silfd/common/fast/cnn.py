"""SB3's CNN in bfloat16, with its weights in float32."""

from collections.abc import Callable

import torch as th
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_silfd.common.fast.memory import keep_freed_memory
from sb3_silfd.common.fast.products import HAS_BFLOAT16


def suits_bfloat16(extractor: nn.Module) -> bool:
    """Whether the CPU has bfloat16, and all of the extractor's parameters are float32 ones of a ``NatureCNN`` on it."""
    in_cnns = [p for module in extractor.modules() if type(module) is NatureCNN for p in module.parameters()]
    is_plain = all(p.is_cpu and p.dtype == th.float32 for p in in_cnns)
    return HAS_BFLOAT16 and is_plain and 0 < len(in_cnns) == len(list(extractor.parameters()))


def _channels_last(obs: th.Tensor) -> th.Tensor:
    return obs.contiguous(memory_format=th.channels_last) if obs.ndim == 4 else obs


def in_bfloat16(extract: Callable[[PyTorchObs], th.Tensor], obs: PyTorchObs) -> th.Tensor:
    """``extract(obs)`` as float32, with its convolutions and products in bfloat16."""
    keep_freed_memory()
    obs = {key: _channels_last(part) for key, part in obs.items()} if isinstance(obs, dict) else _channels_last(obs)
    with th.autocast("cpu", th.bfloat16):
        return extract(obs).float()
