"""Deep Q-learning from Demonstrations."""

from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.off_policy import Batch, Figures
from sb3_silfd.common.prioritized import PrioritizedAlgorithm
from sb3_silfd.dqfd.dueling import dueling_policy
from sb3_silfd.dqfd.losses import double_q_values, margin_losses, td_losses
from sb3_silfd.utils.schedules import ScheduleLike, make_schedule


class DQfD(PrioritizedAlgorithm, DQN):
    """
    Deep Q-learning from Demonstrations (DQfD).

    Paper: https://arxiv.org/abs/1704.03732

    Arguments not described here are those of SB3's ``DQN``, some with other defaults.
    An *annealed* argument takes a number, ``(start, end)``, ``(start, end, fraction)`` or a schedule function.

    :param demos: Demonstrations with rewards: anything that ``Demonstrations.load`` takes.
        With None this is double DQN with prioritized replay and n-step returns.
    :param pretrain_steps: Gradient steps on the demonstrations, taken once, before the first step in the env
    :param margin: By how much a demonstrated action's value should beat the others', in scaled rewards
    :param margin_weight: Weight of the large-margin loss (annealed). Lower it to let the agent leave poor demonstrations.
    :param n_steps: Horizon of the n-step return. Unlike in ``DQN``, the 1-step target is used as well.
    :param n_step_weight: Weight of the n-step loss
    :param l2_weight: Weight of the sum of the squared parameters in the loss
    :param priority_alpha: How much priorities matter; 0 replays uniformly
    :param priority_beta: Exponent of the importance weights (annealed); 1 undoes the bias of prioritizing
    :param priority_eps: Added to every priority
    :param demo_bonus: Added to the priority of every demonstrated step
    :param dueling: Give the Q-network a dueling head, as in the paper
    :param standardize: Standardise vector observations by the demonstrations' statistics, unless ``VecNormalize``
        or a features extractor of your own is in use
    :param scale_rewards: Scale rewards so that the largest discounted return seen so far is 10, which makes ``margin`` and
        the priority constants mean the same in every task. Not done where ``VecNormalize`` normalises rewards.
    :param replay_buffer_class: SB3's ``HerReplayBuffer`` turns hindsight relabelling on, for the demonstrations too
    :param allow_pickle: Allow ``demos`` that need unpickling, which can run arbitrary code
    """

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        demos: Any = None,
        *,
        pretrain_steps: int = 2000,
        margin: float = 0.8,
        margin_weight: ScheduleLike = 1.0,
        n_steps: int = 10,
        n_step_weight: float = 1.0,
        l2_weight: float = 1e-5,
        priority_alpha: float = 0.4,
        priority_beta: ScheduleLike = (0.6, 1.0),
        priority_eps: float = 1e-3,
        demo_bonus: float = 1.0,
        dueling: bool = False,
        standardize: bool = True,
        scale_rewards: bool = True,
        learning_rate: float | Schedule = 1e-3,
        learning_starts: int = 0,
        batch_size: int = 64,
        target_update_interval: int = 500,
        exploration_initial_eps: float = 0.1,
        exploration_final_eps: float = 0.01,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        super().__init__(
            policy,
            env,
            n_steps=n_steps,
            n_step_weight=n_step_weight,
            l2_weight=l2_weight,
            priority_alpha=priority_alpha,
            priority_beta=priority_beta,
            priority_eps=priority_eps,
            demo_bonus=demo_bonus,
            standardize=standardize,
            scale_rewards=scale_rewards,
            learning_rate=learning_rate,
            learning_starts=learning_starts,
            batch_size=batch_size,
            target_update_interval=target_update_interval,
            exploration_initial_eps=exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            **kwargs,
        )
        self.pretrain_steps = pretrain_steps
        self.margin = margin
        self.margin_weight = margin_weight

        if _init_setup_model:
            if dueling:
                self.policy_class = dueling_policy(self.policy_class)
            self._start(demos, allow_pickle)

    def _setup_model(self) -> None:
        self._check_numbers("margin")
        self._check_numbers("target_update_interval", kind=int, low=1)
        self._margin_schedule = make_schedule(self.margin_weight, "margin_weight")
        super()._setup_model()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        assert self._last_obs is not None
        actions = self._networks().act(self._last_obs)
        # Each env explores on its own
        for index in range(n_envs):
            if np.random.random() < self.exploration_rate:
                actions[index] = self.action_space.sample()
        return actions, actions

    def _pretrain(self) -> None:
        # DQN syncs the target network by env steps. Here gradient steps stand in for them.
        for done in range(0, self.pretrain_steps, self.target_update_interval):
            self.train(min(self.target_update_interval, self.pretrain_steps - done), self.batch_size)
            self._networks().q_net.update_target(self.tau)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        nets = self._begin_updates()
        self._record_updates([self._update(nets, self._draw_batch(batch_size)) for _ in range(gradient_steps)])

    def _update(self, nets: Networks, batch: Batch) -> Figures:
        with th.no_grad():
            next_values = double_q_values(nets.q_net(batch.next_observations), nets.q_net.target(batch.next_observations))
            targets = th.addcmul(batch.returns, batch.discounts, next_values.view(2, -1))

        q_values = nets.q_net(batch.observations)
        q_taken = q_values.gather(1, batch.actions).squeeze(1)
        margins = margin_losses(q_values, batch.actions, self._to_torch(batch.is_demo & ~batch.relabelled), self.margin)
        # The 1-step, n-step and large-margin terms
        terms = th.cat([td_losses(q_taken, targets), margins[None]]) @ (batch.weights / len(batch.rows))
        loss = terms @ terms.new_tensor([1.0, self.n_step_weight, self._margin_schedule(self._current_progress_remaining)])
        nets.q_net.step(loss, self.l2_weight, self.max_grad_norm)
        self._n_updates += 1

        self._ensure_buffer().update_priorities(batch.rows, (targets[0] - q_taken.detach()).abs().cpu().numpy())
        figures = dict(zip(("td_loss", "n_step_loss", "margin_loss"), terms.tolist(), strict=True))
        return {"loss": loss.item(), **figures, "demo_share": batch.demo_share}

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "DQfD",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. The first call begins with the pretraining."""
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_margin_schedule"]
