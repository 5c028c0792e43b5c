"""The Decision Transformer as an SB3 policy: spaces, feature extractors, the loss, and the history kept between steps."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import make_masked_proba_distribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule

from sb3_silfd.dt.model import DecisionTransformerModel


class History(NamedTuple):
    """The ``state`` of ``predict``: each env's last steps, oldest first, and how many steps its episode has had."""

    returns_to_go: np.ndarray
    features: np.ndarray
    actions: np.ndarray
    n_steps: np.ndarray


class TransformerPolicy(BasePolicy):
    """
    A features extractor under a ``DecisionTransformerModel``, whose arguments it passes on.

    :param context_length: How many of the latest steps the model sees
    :param kwargs: As for SB3's ``BasePolicy``
    """

    return_scale: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        context_length: int = 10,
        embed_dim: int = 64,
        n_layers: int = 2,
        n_heads: int = 1,
        dropout: float = 0.1,
        max_timesteps: int = 1000,
        features_extractor_class: type[BaseFeaturesExtractor] = FlattenExtractor,
        optimizer_class: type[th.optim.Optimizer] = th.optim.AdamW,
        **kwargs: Any,
    ):
        super().__init__(observation_space, action_space, features_extractor_class, optimizer_class=optimizer_class, **kwargs)
        if context_length < 1:
            raise ValueError(f"context_length must be at least 1, got {context_length}")
        self.context_length = context_length
        self.features_extractor = self.make_features_extractor()
        # Discrete actions go in one-hot, and come out as a logit for each value. A bit has two values, as in action masks.
        binary = isinstance(action_space, spaces.MultiBinary)
        self._encoded_space = spaces.MultiDiscrete(np.full(action_space.shape or (), 2)) if binary else action_space
        self.action_dim = int(get_flattened_obs_dim(self._encoded_space))
        self.model = DecisionTransformerModel(
            self.features_extractor.features_dim, self.action_dim, max_timesteps, embed_dim, n_layers, n_heads, dropout
        )
        self.register_buffer("return_scale", th.ones(()))
        self.optimizer = optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _encode(self, actions: th.Tensor) -> th.Tensor:
        """The env's actions as the model reads them: one-hot, or scaled to [-1, 1]."""
        if isinstance(self.action_space, spaces.Box):
            return th.as_tensor(self.scale_action(actions.cpu().numpy()), dtype=th.float32, device=self.device).flatten(1)
        return preprocess_obs(actions, self._encoded_space)  # type: ignore[return-value]

    def _distribution(self, logits: th.Tensor, action_masks: np.ndarray | None = None) -> Any:
        distribution = make_masked_proba_distribution(self.action_space).proba_distribution(logits)
        if action_masks is not None:
            distribution.apply_masking(action_masks)
        return distribution

    def loss(
        self, returns_to_go: th.Tensor, obs: PyTorchObs, actions: th.Tensor, timesteps: th.Tensor, valid: th.Tensor
    ) -> th.Tensor:
        """
        The mean squared error of continuous actions, or the cross-entropy of discrete ones.

        :param returns_to_go: Shape (B, K), like ``timesteps`` and ``valid``
        :param obs: The B * K steps as one batch, like ``actions``
        :param valid: False for the padding at a window's end
        """
        features = self.extract_features(obs, self.features_extractor).unflatten(0, valid.shape)
        encoded = self._encode(actions).unflatten(0, valid.shape)
        outputs = self.model(returns_to_go / self.return_scale, features, encoded, timesteps)[valid]
        if isinstance(self.action_space, spaces.Box):
            return (outputs.tanh() - encoded[valid]).square().mean()
        return -self._distribution(outputs).log_prob(actions[valid.flatten()]).mean()

    def empty_history(self, n_envs: int) -> History:
        shape = (n_envs, self.context_length)
        return History(
            np.zeros(shape),
            np.zeros((*shape, self.features_extractor.features_dim), np.float32),
            np.zeros((*shape, self.action_dim), np.float32),
            np.zeros(n_envs, np.int64),
        )

    @th.no_grad()
    def act(
        self,
        obs: PyTorchObs,
        returns_to_go: np.ndarray,
        history: History,
        deterministic: bool,
        action_masks: np.ndarray | None,
    ) -> tuple[np.ndarray, History]:
        """
        Choose each env's next action.

        :param returns_to_go: The return still wanted from each env
        :return: The actions, and a new history that ends with this step
        """
        self.set_training_mode(False)
        step_features = self.extract_features(obs, self.features_extractor).cpu().numpy()
        returns, features, actions = (
            np.concatenate([past[:, 1:], now[:, None]], axis=1)
            for past, now in zip(
                history[:3], (returns_to_go, step_features, np.zeros_like(history.actions[:, 0])), strict=True
            )
        )
        # The history ends with the newest step, whereas the model wants its padding on the right.
        length = np.minimum(history.n_steps + 1, self.context_length)[:, None]
        envs, offsets = np.arange(len(length))[:, None], np.arange(self.context_length)
        window = envs, np.minimum(self.context_length - length + offsets, self.context_length - 1)
        outputs = self.model(
            th.as_tensor(returns[window], dtype=th.float32, device=self.device) / self.return_scale,
            th.as_tensor(features[window], device=self.device),
            th.as_tensor(actions[window], device=self.device),
            th.as_tensor(history.n_steps[:, None] + 1 - length + offsets, device=self.device),
        )[envs[:, 0], length[:, 0] - 1]

        if isinstance(self.action_space, spaces.Box):
            chosen = self.unscale_action(outputs.tanh().cpu().numpy().reshape(-1, *self.action_space.shape))
            chosen = chosen.clip(self.action_space.low, self.action_space.high)
        else:
            chosen = self._distribution(outputs, action_masks).get_actions(deterministic).cpu().numpy()
        actions[:, -1] = self._encode(th.as_tensor(chosen)).cpu().numpy()
        return chosen, History(returns, features, actions, history.n_steps + 1)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        raise TypeError("An observation alone does not tell a Decision Transformer what to do: call predict on the model")


class CnnPolicy(TransformerPolicy):
    """``TransformerPolicy`` for images."""

    def __init__(self, *args: Any, features_extractor_class: type[BaseFeaturesExtractor] = NatureCNN, **kwargs: Any):
        super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)  # type: ignore[misc]


class MultiInputPolicy(TransformerPolicy):
    """``TransformerPolicy`` for Dict observations."""

    def __init__(self, *args: Any, features_extractor_class: type[BaseFeaturesExtractor] = CombinedExtractor, **kwargs: Any):
        super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)  # type: ignore[misc]
