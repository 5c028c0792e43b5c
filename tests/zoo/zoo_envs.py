"""Small envs for the tests of the command, which imports this module as it would a user's."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_silfd import Demonstrations


class Pick(gym.Env):
    """Five steps, each paying ``pay`` for the last action. With ``masked``, all but one of the actions are errors."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, kind="vector", masked=False, pay=1.0, render_mode=None):
        self.kind, self.masked, self.pay, self.render_mode = kind, masked, pay, render_mode
        vector = spaces.Box(0, 5, (2,))
        image = spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.observation_space = {"dict": spaces.Dict({"x": vector}), "image": image}.get(kind, vector)
        self.action_space = spaces.Box(-1, 1, (1,)) if kind == "box" else spaces.Discrete(3)
        if masked:
            self.action_masks = lambda: np.arange(3) == self.t % 3

    def _observe(self):
        vector = np.array([self.t, 1], np.float32)
        return {"dict": {"x": vector}, "image": np.full((36, 36, 1), self.t, np.uint8)}.get(self.kind, vector)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        if self.masked and not self.action_masks()[action]:
            raise RuntimeError("a masked action was taken")
        self.t += 1
        reward = 1.0 if self.masked else float(action[0]) if self.kind == "box" else float(action == 2)
        return self._observe(), self.pay * reward, self.t == 5, False, {}

    def render(self):
        return np.full((16, 16, 3), 50 * self.t, np.uint8)


def record(env_id, n_episodes):
    return Demonstrations.record(env_id, lambda _: 2, n_episodes, seed=0)


class Interrupt(BaseCallback):
    """Press Ctrl-C at a timestep, or send another signal."""

    def __init__(self, at=1, number=signal.SIGINT):
        super().__init__()
        self.at, self.number = at, number

    def _on_step(self):
        if self.num_timesteps == self.at:
            signal.raise_signal(self.number)
        return True


class RaiseOnce(BaseCallback):
    """Fail at the twelfth timestep, the first time that any process gets there."""

    def _on_step(self):
        if self.num_timesteps == 12 and not os.path.exists("failed"):
            open("failed", "w").close()
            self.fail()
        return True

    def fail(self):
        raise ValueError("a bug of the user's")


class KillOnce(RaiseOnce):
    def fail(self):
        signal.raise_signal(signal.SIGKILL)


class Die(BaseCallback):
    """End the process without a word, as the kernel's out-of-memory killer would."""

    def _on_step(self):
        os._exit(9)


class Diverge(BaseCallback):
    def _on_step(self):
        for weights in self.model.policy.parameters():
            weights.data.fill_(np.nan)
        raise ValueError("invalid values")


class Raise(Interrupt):
    def _on_step(self):
        if self.num_timesteps == self.at:
            raise ValueError("a bug of the user's")
        return True


class Hang(BaseCallback):
    """Where the variable HANG names a file, create it and wait to be killed."""

    def _on_step(self):
        if "HANG" in os.environ:
            open(os.environ["HANG"], "w").close()
            signal.pause()
        return True


for name, kwargs in {
    "Pick": {},
    "PickBox": {"kind": "box"},
    "PickDict": {"kind": "dict"},
    "PickImage": {"kind": "image"},
    "PickMasked": {"masked": True},
}.items():
    gym.register(f"{name}-v0", "zoo_envs:Pick", kwargs=kwargs)
