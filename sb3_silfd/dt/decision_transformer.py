"""The Decision Transformer behind the API of SB3."""

import warnings
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.reward_feed import VecRewardFeed, read_feedback
from sb3_silfd.common.fast.optimizer import torch_fused_steps
from sb3_silfd.common.offline import OfflineAlgorithm, Update
from sb3_silfd.dt.export import TransformerHead
from sb3_silfd.dt.policies import CnnPolicy, History, MultiInputPolicy, TransformerPolicy
from sb3_silfd.replay.demos import DemoStore, FittedDemos
from sb3_silfd.replay.views import windows
from sb3_silfd.utils.observations import Observations

MAX_GRAD_NORM = 0.25


def draw_windows(demos: DemoStore, batch_size: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Random ``windows`` that may overhang either end of their episode, so that each step is in equally many."""
    n_steps = demos.info["n_steps"]
    ends = np.cumsum(n_steps + length - 1)
    draws = np.random.randint(ends[-1], size=batch_size)
    episodes = ends.searchsorted(draws, side="right")
    first = n_steps[episodes] - (ends[episodes] - draws)
    rows, valid = windows(demos, demos.starts[episodes] + np.maximum(first, 0), length)
    return rows, valid & (np.arange(length) < length + first[:, None])


def returns_to_go(demos: DemoStore) -> np.ndarray:
    """For each step's row. An episode counts down from its score, so one that was cut off does not pass for a good one."""
    returns = np.zeros(len(demos))
    for start, end, score in zip(demos.starts, demos.ends, demos.info["score"], strict=True):
        rewards = demos.columns["reward"][start:end]
        returns[start:end] = score - np.cumsum(rewards, dtype=np.float64) + rewards
    return returns


class DecisionTransformer(OfflineAlgorithm):
    """
    Decision Transformer (Chen et al., 2021), https://arxiv.org/abs/2106.01345. ``learn`` counts gradient steps.

    It acts on the return that it has yet to collect, so ``predict`` must be told the rewards: see there.

    :param demos: Anything that ``Demonstrations.load`` takes, with rewards
    :param target_return: The return to aim for, in the env's raw units; by default the best demonstration's.
        The attribute may be changed between episodes.
    :param allow_pickle: Allow demonstration files that need unpickling, which can run arbitrary code
    :param policy_kwargs: The network's size: see ``TransformerPolicy``

    See ``OfflineAlgorithm`` for the rest.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": TransformerPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: TransformerPolicy
    takes_trusted = False
    always_suits_gpu = True
    # The default for ``target_return``, which follows new demonstrations until the user sets another
    _best_return: float | None = None

    def __init__(
        self,
        policy: str | type[TransformerPolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        target_return: float | None = None,
        learning_rate: float | Schedule = 1e-3,
        batch_size: int = 64,
        allow_pickle: bool = False,
        policy_kwargs: dict[str, Any] | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        super().__init__(policy, env, learning_rate, batch_size, policy_kwargs, tensorboard_log, verbose, seed, device)
        if target_return is not None and not np.isfinite(float(target_return)):
            raise ValueError(f"target_return must be finite, got {target_return}")
        self.target_return = target_return
        if _init_setup_model:
            self._setup_model()
            self.set_demos(demos, allow_pickle)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return _fed(OfflineAlgorithm._wrap_env(env, verbose, monitor_wrapper))

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        _feed_evaluations(callback)
        return super()._init_callback(callback, progress_bar)

    def _use_demos(self, demos: FittedDemos) -> None:
        super()._use_demos(demos)
        self._returns_to_go = returns_to_go(self.demo_store)
        if self._n_updates == 0:
            self.policy.return_scale.fill_(np.abs(self._returns_to_go).max() or 1.0)
        if self.target_return is None or self.target_return == self._best_return:
            # What it has been trained on counts, even if it is no longer held.
            known = [self._best_return] if self._n_updates and self._best_return is not None else []
            self.target_return = self._best_return = max([float(self.demo_store.info["score"].max()), *known])

    def _make_update(self, view: EnvView) -> Update:
        return partial(self._update, view)

    def _update(self, view: EnvView) -> dict[str, float]:
        demos, to_tensor = self.demo_store, partial(th.as_tensor, device=self.device)
        rows, valid = draw_windows(demos, self.batch_size, self.policy.context_length)
        self.policy.set_training_mode(True)
        loss = self.policy.loss(
            to_tensor(self._returns_to_go[rows], dtype=th.float32),
            obs_as_tensor(view.normalize_obs(demos.obs(rows.ravel())), self.device),
            to_tensor(demos.take("action", rows.ravel())),
            to_tensor(rows - demos.starts[demos.numbers(rows)]),
            to_tensor(valid),
        )
        self.policy.optimizer.zero_grad()
        loss.backward()
        th.nn.utils.clip_grad_norm_(self.policy.parameters(), MAX_GRAD_NORM)
        with torch_fused_steps(self.policy.optimizer):
            self.policy.optimizer.step()
        return {"loss": loss.item()}

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
        rewards: np.ndarray | float | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        Choose actions, as a recurrent SB3 model does: pass the returned state back in.

        After an episode's first step it needs the rewards, and raises without them. Either step an env wrapped in
        ``VecRewardFeed``, as ``get_env()`` and the env of an ``EvalCallback`` are, or pass ``rewards``.

        :param action_masks: True for each action that may be chosen, as for ``MaskablePPO``
        :param rewards: For each env, the raw reward of the step that led to ``observation``
        """
        if feedback := read_feedback(observation):
            rewards = feedback.rewards if rewards is None else rewards
            if state is None and not feedback.episode_starts.all():
                raise ValueError("In the middle of an episode, predict needs the state that its previous call returned")
            episode_start = feedback.episode_starts
        elif state is None and episode_start is None and rewards is None:
            warnings.warn(
                "Without `state`, a Decision Transformer takes the observation for the first of an episode. "
                "In a loop, pass `state`, `episode_start` and `rewards`.",
                stacklevel=2,
            )
        obs, vectorized = self.policy.obs_to_tensor(observation)
        n_envs = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
        history = self.policy.empty_history(n_envs) if state is None else History(*state)
        starts = np.broadcast_to(np.asarray(state is None if episode_start is None else episode_start, bool), n_envs)
        starts = starts | (state is None)
        if rewards is None and not starts.all():
            raise ValueError(
                "A Decision Transformer needs the rewards so far, which SB3 does not pass to predict. Wrap the env, outside "
                "all other wrappers, in sb3_silfd.VecRewardFeed: evaluate_policy(model, VecRewardFeed(env)). "
                "In a loop of your own you may pass predict(..., rewards=last_rewards) instead."
            )
        assert self.target_return is not None
        remaining = history.returns_to_go[:, -1] - (0.0 if rewards is None else rewards)
        wanted = np.where(starts, float(self.target_return), remaining)
        history = history._replace(n_steps=np.where(starts, 0, history.n_steps))
        actions, history = self.policy.act(obs, wanted, history, deterministic, action_masks)
        return actions if vectorized else actions.squeeze(0), history

    def _export_head(self, policy: TransformerPolicy, env: VecEnv | None) -> TransformerHead:
        assert self.target_return is not None
        return TransformerHead(policy, float(self.target_return), masked=env is not None and env.has_attr("action_masks"))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_returns_to_go"]


def _fed(env: VecEnv) -> VecEnv:
    return env if isinstance(env, VecRewardFeed) else VecRewardFeed(env)


def _feed_evaluations(callback: Any) -> None:
    """Put ``VecRewardFeed`` around the env of every ``EvalCallback``, however deeply nested."""
    if isinstance(callback, EvalCallback):
        callback.eval_env = _fed(callback.eval_env)
    if isinstance(callback, EventCallback):
        _feed_evaluations(callback.callback)
    elif isinstance(callback, CallbackList):
        _feed_evaluations(callback.callbacks)
    elif isinstance(callback, list):
        for child in callback:
            _feed_evaluations(child)
