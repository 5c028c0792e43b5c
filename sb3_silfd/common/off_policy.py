"""What the off-policy algorithms share: the demonstrations' place in the replay buffer, pretraining, and drawing batches."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs, RolloutReturn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import DemoAlgorithm
from sb3_silfd.common.fast.off_policy import Networks
from sb3_silfd.common.fast.vec_env import FastEnvWrapping
from sb3_silfd.common.standardize import with_standardizer
from sb3_silfd.replay.demo_buffer import DemoReplayBuffer
from sb3_silfd.replay.demos import FittedDemos, step_template
from sb3_silfd.replay.hindsight import DESIRED, Hindsight, check_goal_env
from sb3_silfd.replay.store import Rows, is_obs
from sb3_silfd.utils.checks import as_number
from sb3_silfd.utils.observations import Observations, map_observations, n_rows, named_arrays, take_rows

#: What an update logs, by the name under ``train/``
Figures = dict[str, float]


class Batch(NamedTuple):
    """
    ``B`` steps, normalised and on the model's device. See ``Targets`` for the last three fields.

    :param relabelled: Which steps have a goal other than the one that their action served
    """

    rows: np.ndarray
    is_demo: np.ndarray
    relabelled: np.ndarray
    weights: th.Tensor
    observations: PyTorchObs
    actions: th.Tensor
    returns: th.Tensor
    discounts: th.Tensor
    next_observations: PyTorchObs

    @property
    def demo_share(self) -> float:
        """The demonstrations' share of the batch."""
        return np.count_nonzero(self.is_demo) / len(self.rows)


class DemoOffPolicyAlgorithm(DemoAlgorithm, FastEnvWrapping, OffPolicyAlgorithm):
    """
    Comes before ``DQN``, ``DDPG`` or ``SAC`` among a class's bases. The subclasses document the arguments.

    A subclass implements ``train`` with ``_begin_updates``, ``_draw_batch`` and ``_record_updates``.
    """

    replay_buffer: DemoReplayBuffer | None  # type: ignore[assignment]
    takes_trusted = False
    l2_weight = 0.0
    pretrain_steps = 0
    # Whether the demonstrations may have changed since pretraining was last considered, and their count and total return then
    _demos_changed = True
    _known_demos: tuple[int, float] | None = None

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        *,
        standardize: bool,
        policy_kwargs: dict[str, Any] | None = None,
        mixed_precision: bool = True,
        **kwargs: Any,
    ):
        # A copy, since SB3 edits it
        super().__init__(policy, env, policy_kwargs=dict(policy_kwargs or {}), _init_setup_model=False, **kwargs)  # type: ignore[call-arg]
        self.standardize = standardize
        self.mixed_precision = mixed_precision
        self._pretrained = False
        self._had_demos = False
        self._view: EnvView | None = None
        self._cached_networks: Networks | None = None

    def _start(self, demos: Any, allow_pickle: bool) -> None:
        """End the constructor of a new model."""
        self._choose_policy_defaults(has_demos=demos is not None)
        self._setup_model()
        if demos is not None:
            self.set_demos(demos, allow_pickle)

    def _choose_policy_defaults(self, has_demos: bool) -> None:
        """Complete a new model's ``policy_kwargs``. A loaded model has them already."""
        if self.env is None:
            raise ValueError(f"{self.algorithm_name()} needs an env")
        if self.standardize and has_demos:
            self.policy_kwargs = with_standardizer(self.policy_class, self.policy_kwargs, EnvView(self.env))
        optimizer_kwargs = self.policy_kwargs.get("optimizer_kwargs") or {}
        if "optimizer_class" not in self.policy_kwargs and "foreach" not in optimizer_kwargs:
            self.policy_kwargs["optimizer_kwargs"] = {"fused": True, **optimizer_kwargs}

    def _check_numbers(self, *names: str, kind: type = float, low: float = 0) -> None:
        """Check attributes, and convert them in place."""
        for name in names:
            setattr(self, name, as_number(name, getattr(self, name), kind, low))

    def _setup_model(self) -> None:
        self._check_numbers("buffer_size", "batch_size", "n_steps", kind=int, low=1)
        self._check_numbers("pretrain_steps", kind=int)
        self._check_numbers("gamma")
        self._hindsight = self._read_buffer_arguments()
        # SB3 builds a buffer of its own along with the policy. Let that be a plain one of a single step.
        settings = self.buffer_size, self.n_steps, self.replay_buffer_class, self.replay_buffer_kwargs
        self.buffer_size, self.n_steps, self.replay_buffer_class, self.replay_buffer_kwargs = 1, 1, None, {}
        self.replay_buffer = None
        super()._setup_model()
        self.buffer_size, self.n_steps, self.replay_buffer_class, self.replay_buffer_kwargs = settings
        self.replay_buffer = None
        if self.env is not None:
            self._ensure_buffer()

    def _read_buffer_arguments(self) -> Hindsight | None:
        if self.replay_buffer_class is HerReplayBuffer and not self.optimize_memory_usage:
            return Hindsight.from_kwargs(self.replay_buffer_kwargs)
        for name in ("optimize_memory_usage", "replay_buffer_class", "replay_buffer_kwargs"):
            if getattr(self, name):
                raise ValueError(
                    f"{self.algorithm_name()} has its own replay buffer, and cannot take this `{name}`. "
                    "Only replay_buffer_class=HerReplayBuffer has a meaning: it turns hindsight relabelling on."
                )
        return None

    def _ensure_buffer(self) -> DemoReplayBuffer:
        """The replay buffer. A model that was loaded without an env has none until it gets one."""
        if self.replay_buffer is None:
            if self._hindsight is not None and self.env is not None:
                check_goal_env(self.env)
            self.replay_buffer = self._new_buffer()
        return self.replay_buffer

    def _new_buffer(self) -> DemoReplayBuffer:
        return DemoReplayBuffer(self.demo_store, self.buffer_size, self.n_envs, gamma=self.gamma, seed=self.seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and self.replay_buffer is not None:
            self.replay_buffer.rng = np.random.default_rng(seed)

    def _buffer_actions(self, env_actions: np.ndarray) -> np.ndarray:
        """A batch of the env's actions as the networks take them: indices (B, 1), or flat and scaled to [-1, 1]."""
        if isinstance(self.action_space, spaces.Box):
            scaled = self.policy.scale_action(env_actions).clip(-1, 1)
            return scaled.reshape(len(scaled), self.action_space.low.size).astype(np.float32)
        return env_actions.reshape(-1, 1).astype(np.int64)

    def _annotate_demo(self, rows: Rows, obs: Observations) -> Rows:
        """Add the subclass's own columns to demonstrated steps, whose observations in stored form are ``obs``."""
        return rows

    def _annotate_step(self, rows: Rows, dones: np.ndarray) -> Rows:
        """Add the same columns to the agent's latest steps."""
        return rows

    def _step_template(self, view: EnvView) -> dict[str, np.ndarray]:
        obs, actions = view.empty_obs(), self._buffer_actions(np.zeros((0, *(self.action_space.shape or ()))))
        return dict(self._annotate_demo(step_template(obs, self.action_space) | {"action": actions}, obs))

    def _as_stored(self, demos: FittedDemos) -> FittedDemos:
        episodes = []
        for episode in demos.episodes:
            # Without the last observation, the last step has nothing to bootstrap from, unless it needs nothing.
            length = len(episode) if episode.terminated else n_rows(episode.observations) - 1
            actions = self._buffer_actions(episode.actions[:length])
            rewards = None if episode.rewards is None else episode.rewards[:length]
            if length:
                episodes.append(replace(episode, actions=actions, rewards=rewards))
        if not episodes:
            raise ValueError("No demonstrated step has a next observation, or ends its episode.")
        return replace(demos, episodes=episodes)

    def _use_demos(self, demos: FittedDemos) -> None:
        store = self.demo_store
        for episode, start in zip(demos.episodes, store.starts[-len(demos.episodes) :], strict=True):
            steps = slice(start, start + len(episode))
            rows = {name: store.columns[name][steps] for name in store.template if not is_obs(name)}
            for name, values in self._annotate_demo(rows, take_rows(episode.observations, slice(len(episode)))).items():
                store.columns[name][steps] = values
        self._ensure_buffer().follow_demos()
        self._had_demos = self._demos_changed = True
        self._standardize()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        buffer = self._ensure_buffer()
        self._begin_learning()
        pretrains = self._pretraining_is_due()  # before SB3 forgets the agent's returns
        resets_env = reset_num_timesteps or self._last_obs is None
        total_timesteps, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        assert self.env is not None and self._last_obs is not None
        if resets_env:
            buffer.cut_episodes()
        if resets_env or self._view is None or self._view.env is not self.env:
            self._view = EnvView(self.env)
            self._last_stored_obs = self._view.reset(self._last_obs)
        self._update_current_progress_remaining(self.num_timesteps, max(total_timesteps, 1))
        if pretrains:
            self._pretrain()
        return total_timesteps, callback

    def _begin_learning(self) -> None:
        """Check and prepare what a call of ``learn`` needs, before the env is reset."""
        self._check_ready()

    def _lacks_demos(self) -> bool:
        return self._had_demos and not self._demo_store

    def _pretraining_is_due(self) -> bool:
        """True once for the first demonstrations, and once for any later ones that beat the agent's recent mean return."""
        if not (self._demos_changed and self.pretrain_steps and self._demo_store):
            return False
        returns = np.nan_to_num(self._demo_store.info["total_reward"])
        known, present, first = self._known_demos, (len(returns), math.fsum(returns)), not self._pretrained
        self._known_demos, self._demos_changed, self._pretrained = present, False, True
        if first or known is None or tuple(known) == present:
            return first
        new_returns = returns[known[0] :] if len(returns) > known[0] else returns
        return not self.ep_info_buffer or new_returns.max() > fmean(info["r"] for info in self.ep_info_buffer)

    def _pretrain(self) -> None:
        self.train(self.pretrain_steps, self.batch_size)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)
        if not rollout.continue_training:
            # The env took a step that SB3 did not store, so going on needs a reset.
            self._last_obs = None
        elif self._pretraining_is_due():
            self._pretrain()
        return rollout

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: np.ndarray,
        new_obs: Observations,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        assert self._view is not None
        stored_obs, raw_rewards, final_obs = self._view.step(new_obs, reward, dones, infos)
        next_obs, terminated = stored_obs, dones
        if final_obs:
            next_obs, terminated = map_observations(np.copy, stored_obs), dones.copy()
            for index, final in final_obs.items():
                terminated[index] = not infos[index].get("TimeLimit.truncated", False)
                for name, part in named_arrays(final).items():
                    named_arrays(next_obs)[name][index] = part
        steps = self._annotate_step({"action": buffer_action.reshape(self.n_envs, -1), "reward": raw_rewards}, dones)
        replay_buffer.add(self._last_stored_obs, steps, next_obs, terminated, dones)
        self._last_obs, self._last_stored_obs = new_obs, stored_obs

    @property
    def reward_scale(self) -> float:
        """What rewards are multiplied by for learning."""
        return 1.0

    def _horizons(self) -> tuple[int, ...]:
        """For each target in a batch, the number of steps whose rewards it sums."""
        return (self.n_steps,)

    def _draw_rows(self, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a batch, and their importance weights. Half are the demonstrations', unless overridden."""
        return self._ensure_buffer().draw(batch_size, beta=0, demo_ratio=0.5)

    def _n_kept_goals(self) -> int:
        """How many of the rows that ``_draw_rows`` last gave, from the first on, must not be relabelled."""
        return 0

    def _draw_batch(self, batch_size: int) -> Batch:
        buffer, view, horizons = self._ensure_buffer(), self._view, self._horizons()
        assert view is not None, "Call learn before train"
        rows, weights = self._draw_rows(batch_size)
        normalize = self._reward_normalizer(view)
        obs, targets, relabelled = buffer.obs(rows), buffer.targets(rows, horizons, normalize), np.zeros(len(rows), bool)
        if self._hindsight is not None:
            relabelled[self._n_kept_goals() :] = buffer.rng.random(len(rows) - self._n_kept_goals()) < self._hindsight.share
        if self._hindsight is not None and relabelled.any():
            goals, new = self._hindsight.relabel(view.env, buffer, rows[relabelled], horizons, normalize)
            obs[DESIRED][relabelled] = goals
            targets.returns[:, relabelled], targets.discounts[:, relabelled] = new.returns, new.discounts
            for name, part in named_arrays(targets.next_observations).items():
                part[np.tile(relabelled, len(horizons))] = named_arrays(new.next_observations)[name]
        return Batch(
            rows=rows,
            is_demo=buffer.is_demo(rows),
            relabelled=relabelled,
            weights=self._to_torch(weights),
            observations=self._to_torch(view.normalize_obs(obs)),
            actions=self._column("action", rows),
            returns=self._to_torch(targets.returns * self.reward_scale),
            discounts=self._to_torch(targets.discounts),
            next_observations=self._to_torch(view.normalize_obs(targets.next_observations)),
        )

    def _reward_normalizer(self, view: EnvView) -> Callable[[np.ndarray], np.ndarray]:
        return view.normalize_reward

    def _column(self, name: str, rows: np.ndarray) -> th.Tensor:
        return self._to_torch(self._ensure_buffer().take(name, rows))

    def _to_torch(self, data: Observations) -> Any:
        if isinstance(data, dict):
            return {key: self._to_torch(part) for key, part in data.items()}
        if data.ndim == 4 and self.policy.features_extractor_class is NatureCNN:
            # Convolutions are faster in this layout. Other extractors may call `view`, which it breaks.
            return th.from_numpy(data).to(self.device, memory_format=th.channels_last)
        return th.from_numpy(data).to(self.device)

    @property
    def fast_path(self) -> str:
        """``"on"`` if the networks run as fused kernels, or else ``"off: "`` and the reason."""
        return self._networks(to_train=True).fast_path

    def _networks(self, to_train: bool = False) -> Networks:
        """What to call in place of the policy's networks. Callbacks may change those, so ask anew after each env step."""
        if self._cached_networks is None or not self._cached_networks.is_current(self.policy, to_train):
            self._cached_networks = Networks(self.policy, self.mixed_precision)
        return self._cached_networks

    def _begin_updates(self) -> Networks:
        networks = self._networks(to_train=True)
        networks.enter_training_mode()
        self._update_learning_rate(list(networks.optimizers.values()))
        return networks

    def _record_updates(self, updates: list[Figures]) -> None:
        """Log the mean of each figure, over the updates that gave it."""
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name in set().union(*updates):
            self.logger.record(f"train/{name}", fmean(update[name] for update in updates if name in update))

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:  # type: ignore[override]
        """Save the demonstrations, the agent's steps and their priorities, atomically and without pickle."""
        self._ensure_buffer().save(path)

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:  # type: ignore[override]
        """
        Load what ``save_replay_buffer`` wrote. Its demonstrations join the model's; those in both count once.

        :param truncate_last_traj: False if the env is still in the episodes that were unfinished at the time of saving
        """
        buffer = self._ensure_buffer()
        buffer.load(path, truncate_last_traj)
        self._had_demos |= buffer.n_demos > 0
        self._demos_changed = True

    def _excluded_save_params(self) -> list[str]:
        own = ["_view", "_cached_networks", "_last_stored_obs", "_hindsight", "_demos_changed"]
        return [*super()._excluded_save_params(), *own]
