"""Training the discriminator on each rollout, and paying its reward."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.fast.optimizer import torch_fused_steps
from sb3_silfd.pofd.discriminator import discriminator_loss, imitation_rewards
from sb3_silfd.replay.samplers import DemoSampler
from sb3_silfd.utils.observations import Observations, join_observations, map_keyed, take_rows

if TYPE_CHECKING:
    from sb3_silfd.pofd.pofd import POfD

#: The agent's steps in a minibatch of the discriminator, beside as many demonstrated ones
BATCH_SIZE = 256


class ImitationRewardCallback(BaseCallback):
    """Adds the imitation reward to the finished rollout, where PPO's update sees it and no log or callback does."""

    model: POfD

    def __init__(self) -> None:
        super().__init__()
        self.lowest_ordinary_reward = 0.0

    def _init_callback(self) -> None:
        self.view, self.sampler = EnvView(self.training_env), DemoSampler(self.model.demo_store)
        # Nothing here draws from the global generators, so PPO's own draws do not depend on the discriminator.
        self.rng = np.random.default_rng(None if self.model.seed is None else [self.model.seed, self.model.num_timesteps])

    def _on_rollout_start(self) -> None:
        shape = self.model.rollout_buffer.rewards.shape
        self.raw_rewards, self.terminated = np.zeros(shape), np.zeros(shape, bool)

    def _on_step(self) -> bool:
        step, normalizer = self.model.rollout_buffer.pos, self.view.normalizer
        self.raw_rewards[step] = self.locals["rewards"] if normalizer is None else normalizer.get_original_reward()
        for index in self.locals["dones"].nonzero()[0]:
            self.terminated[step, index] = not self.locals["infos"][index].get("TimeLimit.truncated", False)
        return True

    def _on_rollout_end(self) -> None:
        model, buffer = self.model, self.model.rollout_buffer
        obs, actions = self._agent_steps()
        devices = [model.device] if model.device.type == "cuda" else []
        with th.random.fork_rng(devices), torch_fused_steps(model.discriminator.optimizer):
            self._train_discriminator(obs, actions)
        with th.no_grad():
            chunks = [slice(start, start + BATCH_SIZE) for start in range(0, len(actions), BATCH_SIZE)]
            logits = th.cat([self._logits(take_rows(obs, rows), actions[rows]) for rows in chunks]).cpu().numpy()
        rewards = imitation_rewards(logits.reshape(buffer.rewards.shape), self._failures(), model.gamma)
        coef = model.imitation_schedule(1 - model.num_timesteps / model._total_timesteps)
        buffer.rewards += coef * rewards
        with th.no_grad():
            last_values = model.policy.predict_values(obs_as_tensor(self.locals["new_obs"], model.device))
        buffer.compute_returns_and_advantage(last_values, self.locals["dones"])
        self.logger.record("pofd/imitation_coef", coef)
        self.logger.record("pofd/imitation_reward", float(rewards.mean()))

    def _failures(self) -> np.ndarray:
        """The endings that the env punishes: their reward is negative, and lower than that of any other step so far."""
        self.lowest_ordinary_reward = self.raw_rewards[~self.terminated].min(initial=self.lowest_ordinary_reward)
        return self.terminated & (self.raw_rewards < self.lowest_ordinary_reward)

    def _agent_steps(self) -> tuple[Observations, np.ndarray]:
        """The rollout as one batch. Actions are those that the env received, or their range would give the agent away."""
        model, buffer = self.model, self.model.rollout_buffer
        space: Any = model.observation_space
        obs = map_keyed(lambda key, part: part.reshape(-1, *(space if key is None else space[key]).shape), buffer.observations)
        actions = buffer.actions.reshape(-1, *model.action_space.shape or ())
        if isinstance(model.action_space, spaces.Box):
            if model.policy.squash_output:
                actions = model.policy.unscale_action(actions)
            actions = actions.clip(model.action_space.low, model.action_space.high)
        return obs, actions

    def _logits(self, obs: Observations, actions: np.ndarray) -> th.Tensor:
        device = self.model.device
        return self.model.discriminator(obs_as_tensor(obs, device), th.as_tensor(actions, device=device))

    def _train_discriminator(self, obs: Observations, actions: np.ndarray) -> None:
        discriminator, demos = self.model.discriminator, self.model.demo_store
        discriminator.set_training_mode(True)
        for _ in range(self.model.disc_updates):
            own, shown = self.rng.integers(len(actions), size=BATCH_SIZE), self.sampler.sample(BATCH_SIZE, self.rng)
            # One batch, so that both sides are normalised by the same running statistics
            agent_logits, demo_logits = self._logits(
                join_observations(np.concatenate, [take_rows(obs, own), self.view.normalize_obs(demos.obs(shown))]),
                np.concatenate([actions[own], demos.take("action", shown)]),
            ).chunk(2)
            loss = discriminator_loss(agent_logits, demo_logits)
            discriminator.optimizer.zero_grad()
            loss.backward()
            discriminator.optimizer.step()
            self.logger.record_mean("pofd/disc_loss", loss.item())
            self.logger.record_mean("pofd/disc_accuracy", th.cat([agent_logits < 0, demo_logits > 0]).float().mean().item())
        discriminator.set_training_mode(False)
