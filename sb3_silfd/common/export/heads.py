"""A policy's deterministic step as a torch module without hidden state, so that it can be traced."""

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

#: Batches by name. The batch is always the first axis.
Tensors = dict[str, th.Tensor]


class Head(nn.Module):
    """
    What ``predict(deterministic=True)`` computes, for a policy without memory.

    :param policy: A plain torch policy on the CPU, which the head may change
    """

    def __init__(self, policy: BasePolicy):
        super().__init__()
        self.policy = policy
        #: One row of each input beside the observations
        self.inputs: Tensors = {}
        #: One row of each value that is carried from step to step. An episode starts with zeros.
        self.state: Tensors = {}
        if isinstance(policy, MaskableActorCriticPolicy):
            self.inputs["action_masks"] = th.ones(policy.action_net.out_features, dtype=th.bool)  # type: ignore[call-overload]

    def forward(self, obs: PyTorchObs, inputs: Tensors, state: Tensors) -> tuple[th.Tensor, Tensors]:
        """The env's actions, and the next state."""
        return self.to_env(self.policy._predict(obs, deterministic=True, **inputs), self.policy.squash_output), {}

    def to_env(self, actions: th.Tensor, squashed: bool) -> th.Tensor:
        """Bring actions into the shape and the bounds of their space, from [-1, 1] if they are ``squashed``."""
        space = self.policy.action_space
        actions = actions.reshape(-1, *space.shape or ())
        if not isinstance(space, spaces.Box):
            return actions
        low, high = (th.tensor(bound, dtype=actions.dtype) for bound in (space.low, space.high))
        return (low + 0.5 * (actions + 1) * (high - low) if squashed else actions).maximum(low).minimum(high)


class RecurrentHead(Head):
    """For the LSTM policies of sb3-contrib."""

    def __init__(self, policy: RecurrentActorCriticPolicy):
        super().__init__(policy)
        n_layers, _, size = policy.lstm_hidden_state_shape
        self.state = {"lstm_hidden": th.zeros(n_layers, size), "lstm_cell": th.zeros(n_layers, size)}
        # The policy's own method branches on the values of `episode_starts`, which a trace cannot follow.
        policy._process_sequence = _lstm_step  # type: ignore[method-assign, assignment]

    def forward(self, obs: PyTorchObs, inputs: Tensors, state: Tensors) -> tuple[th.Tensor, Tensors]:
        memory = state["lstm_hidden"], state["lstm_cell"]
        actions, (hidden, cell) = self.policy._predict(obs, memory, None, deterministic=True)  # type: ignore[call-arg, misc, arg-type]
        return self.to_env(actions, self.policy.squash_output), {"lstm_hidden": hidden, "lstm_cell": cell}


def _lstm_step(
    features: th.Tensor, memory: tuple[th.Tensor, th.Tensor], _: None, lstm: nn.LSTM
) -> tuple[th.Tensor, tuple[th.Tensor, th.Tensor]]:
    """One step of ``lstm``, with the memory in the shape (batch, layer, size)."""
    hiddens, cells = [], []
    for layer, (input_weight, hidden_weight, *biases) in enumerate(lstm.all_weights):
        gates = sum(biases, features @ input_weight.T + memory[0][:, layer] @ hidden_weight.T)
        remember, forget, candidate, output = gates.chunk(4, dim=1)
        cells.append(forget.sigmoid() * memory[1][:, layer] + remember.sigmoid() * candidate.tanh())
        hiddens.append(features := output.sigmoid() * cells[-1].tanh())
    return features, (th.stack(hiddens, dim=1), th.stack(cells, dim=1))


def head_for(policy: BasePolicy) -> Head:
    """The head of one of SB3's or sb3-contrib's policies."""
    return RecurrentHead(policy) if isinstance(policy, RecurrentActorCriticPolicy) else Head(policy)
