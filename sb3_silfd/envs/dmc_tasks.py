"""
Observations and dense rewards of four DeepMind Control tasks (Tassa et al., 2018), read straight from MuJoCo.

dm_control computes the same numbers through named indexing and array-valued shaping functions,
which takes longer than the physics. The tests hold the two equal.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np


def _ramp(value: float, full_at: float) -> float:
    """Rise in a straight line from 0 at ``value=0`` to 1 at ``full_at``, flat outside."""
    return min(max(value / full_at, 0.0), 1.0)


def _bell(distance: float, margin: float) -> float:
    """A Gaussian curve that is 1 at ``distance=0`` and 0.1 at ``margin``."""
    return 0.1 ** ((distance / margin) ** 2)


class ControlTask(ABC):
    """
    Reads one task's observation and reward from the simulator's current state.

    :param data: The ``mujoco.MjData`` to read. Its arrays never move, so views of them are taken once.
    """

    #: The sparse task pays the dense reward where it reaches this value, and nothing elsewhere.
    threshold: ClassVar[float]

    def __init__(self, data: Any) -> None:
        self._velocity = data.qvel

    @abstractmethod
    def observation(self) -> tuple[np.ndarray, ...]:
        """The entries of dm_control's observation, in the alphabetical order of their keys."""

    @abstractmethod
    def reward(self) -> float:
        """dm_control's reward, between 0 and 1."""


class CartpoleSwingup(ControlTask):
    """Hold the pole up, with the cart centred, little force and little spin."""

    threshold = 0.5

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._cart = data.joint("slider").qpos
        self._cosine_and_sine = data.body("pole_1").xmat[8::-6]
        self._control = data.ctrl

    def observation(self) -> tuple[np.ndarray, ...]:
        return self._cart, self._cosine_and_sine, self._velocity

    def reward(self) -> float:
        upright = (1 + self._cosine_and_sine.item(0)) / 2
        centred = (1 + _bell(self._cart.item(), 2)) / 2
        small_control = 1 - min(self._control.item() ** 2, 1) / 5
        small_spin = (1 + _bell(self._velocity.item(1), 5)) / 2
        return upright * centred * small_control * small_spin


class CheetahRun(ControlTask):
    """Run forward, up to 10 m/s."""

    threshold = 0.2

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._position = data.qpos[1:]
        self._speed = data.sensor("torso_subtreelinvel").data[:1]

    def observation(self) -> tuple[np.ndarray, ...]:
        return self._position, self._velocity

    def reward(self) -> float:
        return _ramp(self._speed.item(), 10)


class WalkerRun(ControlTask):
    """Stay tall and upright and run forward, up to 8 m/s."""

    threshold = 0.3

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._height = data.body("torso").xpos[2:]
        self._upright = data.body("torso").xmat[8:]
        self._orientations = data.xmat[1:, 0:3:2]
        self._speed = data.sensor("torso_subtreelinvel").data[:1]

    def observation(self) -> tuple[np.ndarray, ...]:
        return self._height, self._orientations.ravel(), self._velocity

    def reward(self) -> float:
        tall = _bell(max(1.2 - self._height.item(), 0.0), 0.6)
        upright = (1 + self._upright.item()) / 2
        return (3 * tall + upright) / 4 * (1 + 5 * _ramp(self._speed.item(), 8)) / 6


class HopperHop(ControlTask):
    """Keep the torso 0.6 m above the foot and hop forward, up to 2 m/s."""

    threshold = 0.1

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._position = data.qpos[1:]
        self._toe, self._heel = data.sensor("touch_toe").data, data.sensor("touch_heel").data
        self._torso, self._foot = data.body("torso").xipos[2:], data.body("foot").xipos[2:]
        self._speed = data.sensor("torso_subtreelinvel").data[:1]

    def observation(self) -> tuple[np.ndarray, ...]:
        touch = np.array((math.log1p(self._toe.item()), math.log1p(self._heel.item())))
        return self._position, touch, self._velocity

    def height(self) -> float:
        """Height of the torso above the foot."""
        return self._torso.item() - self._foot.item()

    def speed(self) -> float:
        """Forward speed of the centre of mass."""
        return self._speed.item()

    def reward(self) -> float:
        return _ramp(self.speed(), 2) if 0.6 <= self.height() <= 2 else 0.0


TASKS: dict[tuple[str, str], type[ControlTask]] = {
    ("cartpole", "swingup"): CartpoleSwingup,
    ("cheetah", "run"): CheetahRun,
    ("walker", "run"): WalkerRun,
    ("hopper", "hop"): HopperHop,
}
