"""Stand-ins for the Q-network, actor and critic of SB3's off-policy algorithms, where these are plain MLPs."""

from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.td3.policies import Actor, TD3Policy
from torch import nn

from sb3_silfd.common.fast import kernels
from sb3_silfd.common.fast.autograd import Node
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import Features, Stack, has_only, has_plain_features, stack_of
from sb3_silfd.common.fast.optimizer import FlatStepper, trains_alike
from sb3_silfd.common.fast.snapshot import Snapshot, has_inner_hooks
from sb3_silfd.common.fast.tower import Backward, Tower


def _stacks(module: Any) -> list[Stack] | None:
    """The MLPs that make up ``module``, or None if it is or has anything else."""
    if type(module) not in (QNetwork, Actor, ContinuousCritic) or not has_plain_features(module):
        return None
    n_inputs = module.features_extractor.features_dim
    if type(module) is ContinuousCritic:
        found = [stack_of(n_inputs + get_action_dim(module.action_space), body) for body in module.q_networks]
    else:
        found = [stack_of(n_inputs, module.mu if type(module) is Actor else module.q_net)]
    stacks = [stack for stack in found if stack is not None]
    return stacks if len(stacks) == len(found) and has_only(module, stacks) else None


class FusedNetwork:
    """
    Is called like ``module``, and runs on its weights. To autograd these are a single parameter.

    :param module: A ``QNetwork``, ``Actor`` or ``ContinuousCritic``, whose parameters become views of one vector
    :param stacks: Its MLPs
    """

    def __init__(self, module: nn.Module, stacks: list[Stack]):
        self.flat = FlatParameters(list(module.parameters()))
        self.flat.reached.fill(True)
        self._features, self._towers = Features(module), [Tower(stack, self.flat) for stack in stacks]
        self._stepper: FlatStepper | None = None

    def __call__(self, obs: th.Tensor, actions: th.Tensor | None = None) -> Any:
        outputs = tuple(self._run(tower, obs, actions) for tower in self._towers)
        return outputs[0] if actions is None else outputs

    def q1_forward(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self._run(self._towers[0], obs, actions)

    def parameters(self) -> list[nn.Parameter]:
        return [self.flat.leaf]

    def step(self, optimizer: th.optim.Optimizer, max_grad_norm: float | None) -> None:
        """Clip the gradient, have the module's optimizer follow it, and leave each parameter its part of it."""
        if self._stepper is None:  # another optimizer means new `Networks`
            self._stepper = FlatStepper(self.flat, optimizer)
        with self._stepper.attached(max_grad_norm):
            optimizer.step()
        self.flat.scatter_grad()

    def _run(self, tower: Tower, obs: th.Tensor, actions: th.Tensor | None) -> th.Tensor:
        inputs = self._features(obs)
        if actions is not None:
            joined = kernels.aligned_matrix(len(inputs), inputs.shape[1] + actions.shape[1])
            inputs = np.concatenate([inputs, actions.detach().numpy()], axis=1, out=joined)
        output, backward = tower(inputs)
        if not th.is_grad_enabled():
            return th.from_numpy(output)
        (result,) = Node.apply(self.flat.leaf, (output,), partial(self._weight_gradient, backward))
        if actions is None or not actions.requires_grad:
            return result
        # As a node of its own, each of the two gradients is worked out only when it is asked for
        return result + Node.apply(actions, (np.zeros_like(output),), partial(self._action_gradient, backward))[0]

    def _weight_gradient(self, backward: Backward, grad: np.ndarray) -> th.Tensor:
        self.flat.grads.fill(0)
        backward(grad.copy())
        return th.from_numpy(self.flat.grads.copy())

    def _action_gradient(self, backward: Backward, grad: np.ndarray) -> th.Tensor:
        return th.from_numpy(backward(grad.copy(), of_inputs=True)[:, self._features.n_features :])


class Networks:
    """
    The networks of an off-policy algorithm's policy, under the policy's names for them: all fused, or else all as they are.

    :param policy: Its weights may be edited in place. After any other change, ``is_current`` is false.
    :param optimizers: Those of the networks that are trained, by the network's name
    """

    q_net: Any
    q_net_target: Any
    actor: Any
    actor_target: Any
    critic: Any
    critic_target: Any

    def __init__(self, policy: nn.Module, optimizers: dict[str, th.optim.Optimizer]):
        modules = dict(policy.named_children())
        self._policy, self._optimizers = policy, optimizers
        self._trained = {name: list(getattr(policy, name).parameters()) for name in optimizers}
        self._trained_alike = self._trains_alike()
        # A subclass may override, and a hook may change, any step that the kernels would skip
        is_plain = type(policy) in (DQNPolicy, TD3Policy) and self._trained_alike and not has_inner_hooks(policy)
        stacks = {name: found for name, module in modules.items() if is_plain and (found := _stacks(module))}
        self.is_fused = len(stacks) == len(modules)
        with th.inference_mode(False):
            for name, module in modules.items():
                setattr(self, name, FusedNetwork(module, stacks[name]) if self.is_fused else module)
        self._snapshot = Snapshot(policy)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # The views would not survive, so a copy of a model builds its own
        return type(None), ()

    def _trains_alike(self) -> bool:
        return all(trains_alike(self._optimizers[name], parameters) for name, parameters in self._trained.items())

    def is_current(self, policy: nn.Module, optimizers: dict[str, th.optim.Optimizer] | None) -> bool:
        """Whether they still compute what ``policy`` does and, given ``optimizers``, can be trained as before."""
        same_updates = optimizers is None or (optimizers == self._optimizers and self._trains_alike() == self._trained_alike)
        return same_updates and policy is self._policy and self._snapshot.is_current()
