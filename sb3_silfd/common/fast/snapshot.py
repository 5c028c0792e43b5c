"""Noticing, within a few microseconds, that a module is no longer built the way it was."""

from itertools import chain

import torch as th
from torch import nn
from torch.nn.modules import module as torch_module

_MEMBERS = ("_modules", "_parameters", "_buffers")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Snapshot:
    """
    Remembers which submodules, tensors, hooks and methods a module has, and where its tensors keep their data.

    Editing a tensor in place leaves the snapshot current. ``tensor.data = ...``, a new device or dtype, a replaced
    layer or method, and an added or removed hook do not.

    :param others: Further objects whose methods count
    """

    def __init__(self, root: nn.Module, *others: object):
        #: The attribute dictionaries of ``root`` and the modules below it
        self.attributes = [vars(module) for module in root.modules()]
        hooks = [attributes[name] for attributes in self.attributes[1:] for name in _HOOKS]
        hooks += [getattr(torch_module, f"_global{name}") for name in _HOOKS]
        registries = [attributes[name] for attributes in self.attributes for name in _MEMBERS] + hooks
        self._empty = [registry for registry in registries if not registry]
        self._live_members = [registry.values() for registry in registries if registry]
        # Holding the members and their data keeps their ids and addresses from being reused
        self._members = list(chain(*self._live_members))
        self._tensors = [member for member in self._members if isinstance(member, th.Tensor)]
        self._data = [tensor.detach() for tensor in self._tensors]
        self._identity = self._identify()

        self._owners = [*root.modules(), *others]
        self._namespaces = list(map(vars, self._owners))
        self._sizes, self._replaced = list(map(len, self._namespaces)), self._replaced_methods()
        #: What would run in torch and be skipped by a kernel, if anything
        self.interception = "a module has a hook" if any(hooks) else next(iter(self._replaced), None)

    def _identify(self) -> list[int]:
        return [*map(id, chain(*self._live_members)), *map(th.Tensor.data_ptr, self._tensors)]

    def _replaced_methods(self) -> list[str]:
        names = [(type(owner), name) for owner in self._owners for name, value in vars(owner).items() if callable(value)]
        return [f"{kind.__name__}.{name} is replaced on an instance" for kind, name in names if hasattr(kind, name)]

    def is_current(self) -> bool:
        # The search for replaced methods is slow, so it waits for the number of attributes to change
        sizes = list(map(len, self._namespaces))
        if sizes != self._sizes:
            if self._replaced_methods() != self._replaced:
                return False
            self._sizes = sizes
        return not any(self._empty) and self._identify() == self._identity
