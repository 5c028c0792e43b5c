"""Noticing, within a few microseconds, that a module is no longer built the way it was."""

from itertools import chain

import torch as th
from torch import nn

_MEMBERS = ("_modules", "_parameters", "_buffers")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_inner_hooks(root: nn.Module) -> bool:
    """Whether a hook waits on any module below ``root``."""
    return any(getattr(module, name) for module in root.modules() if module is not root for name in _HOOKS)


class Snapshot:
    """
    Remembers which submodules, tensors and hooks a module has, and where its tensors keep their data.

    Editing a tensor in place leaves the snapshot current. ``tensor.data = ...``, a new device or dtype, a replaced
    layer and an added or removed hook do not.
    """

    def __init__(self, root: nn.Module):
        #: The attribute dictionaries of the modules below ``root``
        self.attributes = [vars(module) for module in root.modules() if module is not root]
        registries = [vars(root)[name] for name in _MEMBERS]
        registries += [attributes[name] for attributes in self.attributes for name in _MEMBERS + _HOOKS]
        self._empty = [registry for registry in registries if not registry]
        self._live_members = [registry.values() for registry in registries if registry]
        # Holding the members and their data keeps their ids and addresses from being reused
        self._members = list(chain(*self._live_members))
        self._tensors = [member for member in self._members if isinstance(member, th.Tensor)]
        self._data = [tensor.detach() for tensor in self._tensors]
        self._identity = self._identify()

    def _identify(self) -> list[int]:
        return [*map(id, chain(*self._live_members)), *map(th.Tensor.data_ptr, self._tensors)]

    def is_current(self) -> bool:
        return not any(self._empty) and self._identify() == self._identity
