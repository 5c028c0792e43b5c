"""Stand-ins for the Q-network, actor and critic of SB3's off-policy algorithms, where these are plain MLPs."""

from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.utils import obs_as_tensor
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
from sb3_silfd.common.trainable import Trainable
from sb3_silfd.utils.observations import Observations


def _stacks(module: Any) -> list[Stack]:
    """The MLPs that make up ``module``, or none if it is or has anything else."""
    if type(module) not in (QNetwork, Actor, ContinuousCritic) or not has_plain_features(module):
        return []
    n_inputs = module.features_extractor.features_dim
    if type(module) is ContinuousCritic:
        found = [stack_of(n_inputs + get_action_dim(module.action_space), body) for body in module.q_networks]
    else:
        found = [stack_of(n_inputs, module.mu if type(module) is Actor else module.q_net)]
    stacks = [stack for stack in found if stack is not None]
    return stacks if len(stacks) == len(found) and has_only(module, stacks) else []


class FusedNetwork:
    """
    Is called like ``module``, and runs on its weights. To autograd these are a single parameter.

    :param module: A ``QNetwork``, ``Actor`` or ``ContinuousCritic``, whose parameters become views of one vector
    """

    def __init__(self, module: nn.Module):
        self.flat = FlatParameters(list(module.parameters()))
        self.flat.reached.fill(True)
        self._features, self._towers = Features(module), [Tower(stack, self.flat) for stack in _stacks(module)]

    def __call__(self, obs: th.Tensor, actions: th.Tensor | None = None) -> Any:
        outputs = tuple(self._run(tower, obs, actions) for tower in self._towers)
        return outputs[0] if actions is None else outputs

    def q1_forward(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self._run(self._towers[0], obs, actions)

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


class FusedTrainable(Trainable):
    """The implementation for plain MLPs, which runs kernels on one flat vector of weights."""

    def __init__(self, module: nn.Module, optimizer: th.optim.Optimizer, target: nn.Module):
        super().__init__(module, optimizer, target)
        self._network, self.target = network, fused_target = FusedNetwork(module), FusedNetwork(target)
        self._flat, self._stepper = network.flat, FlatStepper(network.flat, optimizer)
        self._weights = [[network.flat.leaf], [fused_target.flat.leaf]]

    def _leaves(self) -> list[th.Tensor]:
        return [self._flat.leaf]

    def _follow_gradient(self, parameters: list[th.Tensor], max_grad_norm: float | None) -> None:
        with self._stepper.attached(max_grad_norm):
            self.optimizer.step()
        self._flat.scatter_grad()


def _optimizers(policy: Any) -> dict[str, th.optim.Optimizer]:
    """By the policy's name for the network that each trains."""
    if hasattr(policy, "q_net"):
        return {"q_net": policy.optimizer}
    return {"actor": policy.actor.optimizer, "critic": policy.critic.optimizer}


class Networks:
    """
    The networks of an off-policy algorithm's policy as ``Trainable``s: all fused, or else all plain.

    :param policy: Its weights may be edited in place. After any other change, ``is_current`` is false.
    """

    q_net: Trainable
    actor: Trainable
    critic: Trainable

    def __init__(self, policy: BasePolicy):
        self._policy, self.optimizers = policy, _optimizers(policy)
        self._trained = {name: list(getattr(policy, name).parameters()) for name in self.optimizers}
        self._trained_alike = self._trains_alike()
        obstacle = self._obstacle()
        self._is_fused = obstacle is None
        self.fast_path = "on" if self._is_fused else f"off: {obstacle}"
        implementation: Any = FusedTrainable if self._is_fused else Trainable
        with th.inference_mode(False):
            for name, optimizer in self.optimizers.items():
                setattr(self, name, implementation(getattr(policy, name), optimizer, getattr(policy, f"{name}_target", None)))
        self._snapshot = Snapshot(policy)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # The views would not survive, so a copy of a model builds its own
        return type(None), ()

    def _obstacle(self) -> str | None:
        """Why the kernels cannot stand in for the policy's networks, if there is a reason."""
        policy = self._policy
        # A subclass may override, and a hook may change, any step that the kernels would skip
        if type(policy) not in (DQNPolicy, TD3Policy):
            return f"there are no kernels for a {type(policy).__name__}"
        if has_inner_hooks(policy):
            return "a module has a hook"
        if not self._trained_alike:
            return "a parameter is frozen, has a hook on its gradient, or is not in its network's optimizer"
        for name, module in policy.named_children():
            if not _stacks(module):
                return f"`{name}` is not a float32 MLP on the CPU with ReLU or Tanh"
        return None

    def _trains_alike(self) -> bool:
        return all(trains_alike(self.optimizers[name], parameters) for name, parameters in self._trained.items())

    def is_current(self, policy: BasePolicy, to_train: bool) -> bool:
        """Whether they still compute what ``policy`` does and, with ``to_train``, can be trained as before."""
        if policy is not self._policy or not self._snapshot.is_current():
            return False
        return not to_train or (_optimizers(policy) == self.optimizers and self._trains_alike() == self._trained_alike)

    def enter_training_mode(self) -> None:
        """Prepare for updates. SB3 leaves that mode before it collects steps."""
        if not self._is_fused:  # plain MLPs are the same in both modes, and switching is slow
            self._policy.set_training_mode(True)

    def act(self, obs: Observations) -> np.ndarray:
        """The policy's actions as indices or in [-1, 1], without the checks of ``predict``, which outweigh a small network."""
        with th.no_grad():
            if not self._is_fused:
                return self._policy._predict(obs_as_tensor(obs, self._policy.device)).cpu().numpy()
            tensor = th.as_tensor(obs)
            return self.q_net(tensor).numpy().argmax(axis=1) if "q_net" in self.optimizers else self.actor(tensor).numpy()
