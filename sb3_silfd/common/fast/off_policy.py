"""Stand-ins for the Q-network, actor and critic of SB3's off-policy algorithms, where these are plain MLPs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import BaseModel, BasePolicy, ContinuousCritic
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.dqn.policies import MultiInputPolicy as MultiInputDQNPolicy
from stable_baselines3.td3.policies import Actor, TD3Policy
from stable_baselines3.td3.policies import MultiInputPolicy as MultiInputTD3Policy
from torch import nn

from sb3_silfd.common.fast.features import Features
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import NoKernel, Stack, check_tensors, stack_of
from sb3_silfd.common.fast.network import Node
from sb3_silfd.common.fast.optimizer import FlatStepper, trains_alike
from sb3_silfd.common.fast.products import kernel
from sb3_silfd.common.fast.snapshot import Snapshot
from sb3_silfd.common.fast.tower import Backward, Tower
from sb3_silfd.common.trainable import L2_CENTER, Trainable
from sb3_silfd.utils.observations import Observations


def _is_ours(instance: object) -> bool:
    """A class from elsewhere may override any step that the kernels would skip."""
    return type(instance).__module__.startswith("sb3_silfd.")


def _stacks(module: Any) -> list[Stack]:
    """
    The MLPs that make up ``module``. It raises ``NoKernel`` if that is or has anything else.

    A class of this package lists them in a method ``mlps``. Its ``forward`` has to be that of ``FusedNetwork``.
    """
    if type(module) in (QNetwork, Actor):
        bodies = [module.mu if type(module) is Actor else module.q_net]
    elif type(module) is ContinuousCritic:
        bodies = module.q_networks
    elif _is_ours(module) and hasattr(module, "mlps"):
        bodies = module.mlps()
    else:
        raise NoKernel(f"there are no kernels for a {type(module).__name__}")
    Features(module)
    stacks = [stack_of(None, body) for body in bodies]
    check_tensors(module, stacks)
    return stacks


@kernel
def _add_pull(grads: np.ndarray, weights: np.ndarray, starts: np.ndarray, reached: np.ndarray, factor: np.float32) -> None:
    """The gradient of the L2 term."""
    for index in range(len(reached)):
        if reached[index]:
            for i in range(np.uint64(starts[index]), np.uint64(starts[index + 1])):
                grads[i] += factor * (weights[i] - np.float32(L2_CENTER))


class FusedNetwork:
    """
    Is called like ``module``, and runs on its weights.

    :param module: A ``QNetwork``, ``Actor`` or ``ContinuousCritic``, whose parameters become views of one vector
    :param mixed_precision: Allow bfloat16 in wide products
    """

    def __init__(self, module: BaseModel, mixed_precision: bool):
        self.flat = FlatParameters(list(module.parameters()))
        #: Stands for all the weights in autograd's graph. A backward pass that asks for it adds to ``grads``.
        self.leaf = nn.Parameter(th.from_numpy(self.flat.weights))
        self.grads: np.ndarray | None = None
        #: The parameters that such passes have reached
        self.reached = np.zeros(len(self.flat.parameters), np.bool_)
        self._features, self._towers = Features(module), [Tower(stack, self.flat) for stack in _stacks(module)]
        self._mixed_precision = mixed_precision

    def __call__(self, obs: PyTorchObs, actions: th.Tensor | None = None, members: Sequence[int] | None = None) -> Any:
        """The one MLP's output or, given actions to join to the features, a tuple with that of each of the ``members``."""
        outputs = self._run(self._towers if members is None else [self._towers[index] for index in members], obs, actions)
        return outputs[0] if actions is None else outputs

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        return self._run(self._towers[:1], obs, actions)[0]

    def infer(self, obs: Observations) -> np.ndarray:
        return self._towers[0].infer(self._features(obs))

    def _run(self, towers: list[Tower], obs: PyTorchObs, actions: th.Tensor | None) -> tuple[th.Tensor, ...]:
        inputs = self._features(obs)
        if actions is not None:
            inputs = np.concatenate([inputs, actions.detach().numpy()], axis=1, dtype=np.float32)
        if not th.is_grad_enabled():
            return tuple(th.from_numpy(tower.infer(inputs, self._mixed_precision)) for tower in towers)
        outputs, backwards = zip(*(tower(inputs, self._mixed_precision) for tower in towers), strict=True)
        differentiated = [actions] if actions is not None and actions.requires_grad else []
        return Node.apply(
            outputs, partial(self._gradient, towers, backwards, bool(differentiated)), self.leaf, *differentiated
        )

    def _gradient(
        self, towers: list[Tower], backwards: list[Backward], of_actions: bool, *grads: np.ndarray | None
    ) -> list[th.Tensor | None]:
        action_grad = np.float32(0)
        for tower, backward, grad in zip(towers, backwards, grads, strict=True):
            if grad is not None and self.grads is not None:
                backward(grad.copy(), self.grads)
                self.reached |= tower.owned
            if grad is not None and of_actions:
                action_grad = action_grad + backward(grad.copy())[:, self._features.n_features :]  # type: ignore[assignment]
        return [None, th.from_numpy(action_grad)] if of_actions else [None]


class FusedTrainable(Trainable):
    """The implementation for plain MLPs, which runs kernels on one flat vector of weights."""

    _network: FusedNetwork

    def __init__(self, module: BaseModel, optimizer: th.optim.Optimizer, target: BaseModel | None, mixed_precision: bool):
        super().__init__(module, optimizer, target)
        self._network = self.target = network = FusedNetwork(module, mixed_precision)
        if target is not None:
            self.target = FusedNetwork(target, mixed_precision)
            self._weights = [[network.leaf], [self.target.leaf]]
        self._stepper = FlatStepper(network.flat, optimizer)

    def step(self, loss: th.Tensor, l2_weight: float = 0.0, max_grad_norm: float | None = None) -> None:
        network, grads = self._network, self._stepper.grads
        grads.fill(0)
        network.reached.fill(False)
        # Only now are the weights' gradients wanted, and not when another network's loss passes through this one
        network.grads = grads
        try:
            loss.backward(inputs=[network.leaf])
        finally:
            network.grads = None
        if l2_weight:
            _add_pull(grads, network.flat.weights, network.flat.starts, network.reached, np.float32(2 * l2_weight))
        self._stepper.step(network.reached, max_grad_norm)


def _optimizers(policy: Any) -> dict[str, th.optim.Optimizer]:
    """By the policy's name for the network that each trains."""
    if hasattr(policy, "q_net"):
        return {"q_net": policy.optimizer}
    return {"actor": policy.actor.optimizer, "critic": policy.critic.optimizer}


class Networks:
    """
    The networks of an off-policy algorithm's policy as ``Trainable``s: all fused, or else all plain.

    :param policy: Its weights may be edited in place. After any other change, ``is_current`` is false.
    :param mixed_precision: Allow bfloat16 in wide products
    """

    q_net: Trainable
    actor: Trainable
    critic: Trainable

    def __init__(self, policy: BasePolicy, mixed_precision: bool = True):
        self._policy, self.optimizers = policy, _optimizers(policy)
        self._trained = {name: list(getattr(policy, name).parameters()) for name in self.optimizers}
        self._trained_alike = self._trains_alike()
        obstacle = self._obstacle()
        self._is_fused = obstacle is None
        self.fast_path = "on" if self._is_fused else f"off: {obstacle}"
        implementation: Any = partial(FusedTrainable, mixed_precision=mixed_precision) if self._is_fused else Trainable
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
        if not _is_ours(policy) and type(policy) not in (DQNPolicy, MultiInputDQNPolicy, TD3Policy, MultiInputTD3Policy):
            return f"there are no kernels for a {type(policy).__name__}"
        if interception := Snapshot(policy).interception:
            return interception
        if not self._trained_alike:
            return "a parameter is frozen, has a hook on its gradient, or is not in its network's optimizer"
        try:
            for module in policy.children():
                _stacks(module)
        except NoKernel as error:
            return str(error)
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
        if not self._is_fused:
            with th.no_grad():
                return self._policy._predict(obs_as_tensor(obs, self._policy.device)).cpu().numpy()
        if "q_net" in self.optimizers:
            return self.q_net._network.infer(obs).argmax(axis=1)  # type: ignore[attr-defined]
        return self.actor._network.infer(obs)  # type: ignore[attr-defined]
