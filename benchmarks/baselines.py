"""What the benchmarks compare with. Importing this module gives sweeps ``algo: script`` and ``algo: sac_with_demos``."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC

from demos.scripted import CONTROLLERS
from sb3_silfd import Demonstrations
from sb3_silfd.common.fast import FastOnPolicy
from sb3_silfd.utils.observations import n_rows, take_rows
from sb3_silfd.zoo.algorithms import ALGORITHMS, Algorithm

SCRIPTS = {
    "better": lambda env, obs, rng: env.operator(obs, True, rng),
    "worse": lambda env, obs, rng: env.operator(obs, False, rng),
    "expert": lambda env, obs, rng: env.expert_action(),
    "controller": lambda env, obs, rng: CONTROLLERS[env.spec.id](obs),
}


class FastPPO(FastOnPolicy, PPO):
    """Plain PPO on the fast path, which changes its speed and not its updates."""


class SACWithDemos(SAC):
    """SB3's SAC on one env, whose replay buffer starts out with the demonstrations in it."""

    def __init__(self, policy: str, env: Any, demos: Any = None, **kwargs: Any):
        super().__init__(policy, env, **kwargs)
        for episode in () if demos is None else Demonstrations.load(demos, env=self.env):
            length = n_rows(episode.observations) - 1
            for t in range(length):
                obs, next_obs = (take_rows(episode.observations, [row]) for row in (t, t + 1))
                action, done = self.policy.scale_action(episode.actions[[t]]), t == length - 1
                infos = [{"TimeLimit.truncated": done and not episode.terminated}]
                self.replay_buffer.add(obs, next_obs, action, episode.rewards[[t]], np.array([done]), infos)


class Scripted(gym.Wrapper):
    """Plays one of the ``SCRIPTS`` whatever the agent does, so that a sweep scores it from the learners' starts."""

    def __init__(self, env: gym.Env, script: str):
        super().__init__(env)
        self.script, self.rng = SCRIPTS[script], np.random.default_rng(0)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.obs, info = self.env.reset(**kwargs)
        return self.obs, info

    def step(self, action: Any) -> Any:
        action = np.array(self.script(self.unwrapped, self.obs, self.rng))
        if isinstance(space := self.action_space, gym.spaces.Box):
            action = np.clip(action, space.low, space.high)
        self.obs, *rest = self.env.step(action)
        return self.obs, *rest


# The agent behind the wrapper is a bystander
ALGORITHMS["script"] = Algorithm("stable_baselines3:A2C", takes_demos=False, offline=True)
ALGORITHMS["sac_with_demos"] = Algorithm("benchmarks.baselines:SACWithDemos")
