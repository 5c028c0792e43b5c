"""The GAIL discriminator of POfD, and the imitation reward that it gives."""

import numpy as np
import torch as th
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.type_aliases import PyTorchObs
from torch.nn import functional as F

from sb3_silfd.common.imitation_adapter import make_reward_net

NET_ARCH = (64, 64)
#: The least that log D can be, so that a sure discriminator cannot swamp the env's reward
MIN_LOG_D = -10.0


class Discriminator(BaseModel):
    """
    Tells demonstrated steps from the agent's: a features extractor under a reward network from ``imitation``.

    :param policy: Gives the spaces and the kind of features extractor. No weights are shared with it.
    :param learning_rate: For its Adam optimizer
    """

    def __init__(self, policy: BaseModel, learning_rate: float):
        super().__init__(
            policy.observation_space,
            policy.action_space,
            features_extractor=policy.make_features_extractor(),
            normalize_images=policy.normalize_images,
        )
        assert self.features_extractor is not None
        self.reward_net = make_reward_net(self.features_extractor.features_dim, self.action_space, NET_ARCH)
        self.optimizer = th.optim.Adam(self.parameters(), lr=learning_rate)

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """The logit of D(s, a), the probability that a step is a demonstrated one. Shape (B,)."""
        assert self.features_extractor is not None
        features = self.extract_features(obs, self.features_extractor)
        return self.reward_net(features, preprocess_obs(actions, self.action_space), None, None)


def discriminator_loss(agent_logits: th.Tensor, demo_logits: th.Tensor) -> th.Tensor:
    """Cross-entropy with the label 1 for demonstrations and 0 for the agent, both sides weighted alike."""
    return -(F.logsigmoid(demo_logits).mean() + F.logsigmoid(-agent_logits).mean()) / 2


def imitation_rewards(logits: np.ndarray, failed: np.ndarray, gamma: float) -> np.ndarray:
    """
    log D(s, a) for each step of a rollout. It is never positive, so putting off the goal earns nothing.

    A cost per step could be escaped by failing early. So a failure is also charged the mean cost for all time to come.

    :param logits: From the discriminator. The result has the same shape.
    :param failed: Which steps ended their episode in failure
    """
    rewards = np.maximum(-np.logaddexp(0, -logits), MIN_LOG_D)
    horizon = gamma / (1 - gamma) if gamma < 1 else len(rewards)
    return rewards + failed * horizon * rewards.mean()
