"""SAC policies whose critic is an ensemble of MLPs with LayerNorm."""

from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
    create_mlp,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, SACPolicy
from torch import nn


def run_stacked(mlps: Sequence[nn.Sequential], inputs: th.Tensor) -> th.Tensor:
    """
    Run ``N`` MLPs of one architecture on the same inputs, with one batched product a layer.

    :param inputs: Shape (B, n_inputs)
    :return: Shape (N, B, n_outputs)
    """
    x = inputs.expand(len(mlps), -1, -1)
    for layers in zip(*mlps, strict=True):
        first = layers[0]
        if not isinstance(first, nn.Linear | nn.LayerNorm):
            x = th.stack([layer(part) for layer, part in zip(layers, x, strict=True)]) if first._parameters else first(x)
            continue
        weights, biases = th.stack([layer.weight for layer in layers]), th.stack([layer.bias for layer in layers])[:, None]
        if isinstance(first, nn.Linear):
            x = th.baddbmm(biases, x, weights.mT)
        else:
            x = th.addcmul(biases, nn.functional.layer_norm(x, first.normalized_shape, eps=first.eps), weights[:, None])
    return x


class _Network(BaseModel):
    """MLPs on the output of a features extractor. It takes the arguments that ``SACPolicy`` gives its networks."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        normalize_images: bool,
        **_: Any,
    ):
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.features_dim, self.net_arch, self.activation_fn = features_dim, net_arch, activation_fn
        self.action_dim = get_action_dim(action_space)

    def _mlp(self, n_inputs: int, n_outputs: int, layer_norm: bool) -> nn.Sequential:
        norms: list[type[nn.Module]] = [nn.LayerNorm] if layer_norm else []
        return nn.Sequential(*create_mlp(n_inputs, n_outputs, self.net_arch, self.activation_fn, post_linear_modules=norms))


class EnsembleCritic(_Network):
    """``n_critics`` Q-functions. LayerNorm bounds their values for actions unlike any in the data."""

    def __init__(self, n_critics: int, share_features_extractor: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.n_critics, self.share_features_extractor = n_critics, share_features_extractor
        self.q_networks = nn.ModuleList(self._mlp(self.features_dim + self.action_dim, 1, True) for _ in range(n_critics))

    def mlps(self) -> list[nn.Sequential]:
        return list(self.q_networks)  # type: ignore[arg-type]

    def forward(self, obs: PyTorchObs, actions: th.Tensor, members: Sequence[int] | None = None) -> tuple[th.Tensor, ...]:
        """The values of all Q-functions, or of those numbered in ``members``, each of shape (B, 1)."""
        # As in SB3, only the actor trains a shared extractor
        with th.set_grad_enabled(th.is_grad_enabled() and not self.share_features_extractor):
            features = self.extract_features(obs, self.features_extractor)
        mlps = self.mlps()
        chosen = mlps if members is None else [mlps[member] for member in members]
        return run_stacked(chosen, th.cat([features, actions], dim=1)).unbind()


class GaussianActor(_Network):
    """
    One MLP that outputs the parameters of a Gaussian. ``actions`` draws from it.

    :param fixed_std: With None this is SAC's actor: it outputs means and log deviations, and samples go through tanh.
        With a number it has LayerNorm and outputs only the means, and samples are clipped, so they can lie on a bound.
    """

    def __init__(self, fixed_std: float | None, **kwargs: Any):
        super().__init__(**kwargs)
        self.fixed_std, is_fixed = fixed_std, fixed_std is not None
        self.body = self._mlp(self.features_dim, self.action_dim * (1 if is_fixed else 2), layer_norm=is_fixed)

    def mlps(self) -> list[nn.Sequential]:
        return [self.body]

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.body(self.extract_features(obs, self.features_extractor))

    def actions(self, outputs: th.Tensor, deterministic: bool = False) -> th.Tensor:
        """Actions in [-1, 1] for the outputs of ``forward``."""
        if self.fixed_std is not None:
            return (outputs if deterministic else outputs + self.fixed_std * th.randn_like(outputs)).clamp(-1, 1)
        return outputs[:, : self.action_dim].tanh() if deterministic else squashed_sample(outputs)[0]


def q_values(critic: Callable[..., Any], *inputs: Any) -> th.Tensor:
    """Call an ``EnsembleCritic``, or what stands in for it, and put the members' values side by side: shape (B, N)."""
    return th.cat(critic(*inputs), dim=1)


def squashed_sample(outputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """
    Draw actions as SAC does, so that gradients pass through.

    :param outputs: The means and then the log deviations, shape (B, 2 * D)
    :return: The actions, shape (B, D), and their log-densities, shape (B,)
    """
    means, log_stds = outputs.chunk(2, dim=1)
    return SquashedDiagGaussianDistribution(means.shape[1]).log_prob_from_params(
        means, log_stds.clamp(LOG_STD_MIN, LOG_STD_MAX)
    )


class MlpPolicy(SACPolicy):
    """
    SB3's ``SACPolicy``, with an ``EnsembleCritic`` and a ``GaussianActor``.

    :param fixed_std: See ``GaussianActor``
    """

    actor: GaussianActor  # type: ignore[assignment]
    critic: EnsembleCritic  # type: ignore[assignment]

    def __init__(
        self,
        *args: Any,
        features_extractor_class: type[BaseFeaturesExtractor] = FlattenExtractor,
        fixed_std: float | None = None,
        **kwargs: Any,
    ):
        self.fixed_std = fixed_std
        super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)  # type: ignore[misc]

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> GaussianActor:  # type: ignore[override]
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return GaussianActor(self.fixed_std, **kwargs).to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> EnsembleCritic:  # type: ignore[override]
        return EnsembleCritic(**self._update_features_extractor(self.critic_kwargs, features_extractor)).to(self.device)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.actor.actions(self.actor(observation), deterministic)

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this for each env step, and an ensemble has a hundred modules
        if not (self.training == self.actor.training == self.critic.training == mode):
            super().set_training_mode(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"fixed_std": self.fixed_std, "share_features_extractor": self.share_features_extractor}
        return super()._get_constructor_parameters() | own


class CnnPolicy(MlpPolicy):
    """The same for images."""

    def __init__(self, *args: Any, features_extractor_class: type[BaseFeaturesExtractor] = NatureCNN, **kwargs: Any):
        super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)


class MultiInputPolicy(MlpPolicy):
    """The same for Dict observations."""

    def __init__(self, *args: Any, features_extractor_class: type[BaseFeaturesExtractor] = CombinedExtractor, **kwargs: Any):
        super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)


POLICIES: dict[str, type[BasePolicy]] = {policy.__name__: policy for policy in (MlpPolicy, CnnPolicy, MultiInputPolicy)}
