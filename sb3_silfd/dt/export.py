"""The Decision Transformer's step for export, with its history as the state."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_silfd.common.export.heads import Head, Tensors
from sb3_silfd.dt.policies import TransformerPolicy


class TransformerHead(Head):
    """
    ``TransformerPolicy.act`` in torch alone. It takes the ``rewards`` of the step before, which a first step ignores.

    :param masked: Whether it takes ``action_masks``
    """

    policy: TransformerPolicy

    def __init__(self, policy: TransformerPolicy, target_return: float, masked: bool):
        super().__init__(policy)
        self.target_return = target_return
        self.inputs = {"action_masks": th.ones(policy.action_dim, dtype=th.bool)} if masked else {}
        self.inputs["rewards"] = th.zeros(())
        history = policy.empty_history(1)
        self.state = {name: th.tensor(values[0]) for name, values in history._asdict().items()}
        self.state["returns_to_go"] = self.state["returns_to_go"].float()

    def forward(self, obs: PyTorchObs, inputs: Tensors, state: Tensors) -> tuple[th.Tensor, Tensors]:
        policy, n_steps = self.policy, state["n_steps"]
        wanted = th.where(n_steps == 0, self.target_return, state["returns_to_go"][:, -1] - inputs["rewards"])
        returns = th.cat([state["returns_to_go"][:, 1:], wanted[:, None]], 1)
        features = th.cat([state["features"][:, 1:], policy.extract_features(obs, policy.features_extractor)[:, None]], 1)
        past_actions = state["actions"].roll(-1, 1)  # Attention is causal, so the last entry is not read.

        # The history ends with the newest step, whereas the model wants its padding on the right.
        size = policy.context_length
        length, offsets = (n_steps + 1).clamp(max=size)[:, None], th.arange(size)
        window = (size - length + offsets).clamp(max=size - 1)
        outputs = policy.model(
            returns.gather(1, window) / policy.return_scale,
            _take(features, window),
            _take(past_actions, window),
            n_steps[:, None] + 1 - length + offsets,
        )
        outputs = _take(outputs, length - 1)[:, 0]

        if isinstance(policy.action_space, spaces.Box):
            chosen = encoded = outputs.tanh()
        else:
            chosen = policy._distribution(outputs, inputs.get("action_masks")).mode()  # type: ignore[arg-type]
            encoded = policy._encode(chosen)
        actions = th.cat([past_actions[:, :-1], encoded[:, None]], 1)
        history = {"returns_to_go": returns, "features": features, "actions": actions, "n_steps": n_steps + 1}
        return self.to_env(chosen, squashed=True), history


def _take(steps: th.Tensor, indices: th.Tensor) -> th.Tensor:
    """For each row of ``steps``, shape (B, K, D), the steps of its own ``indices``, shape (B, N)."""
    return steps.gather(1, indices[..., None].expand(-1, -1, steps.shape[2]))
