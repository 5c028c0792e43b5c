"""
Tasks whose returns are mostly luck, each with the rules of two operators.

In each, returns vary about ten times more between episodes than between the operators. Importing this module registers them.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Business(gym.Env):
    """Runs for ``length`` periods. Luck is drawn at the reset, so it does not depend on the actions."""

    length: int

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.t = 0
        self.begin(self.np_random)
        return np.array(self.observe(), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        profit = self.trade(np.asarray(action).item())
        self.t += 1
        return np.array(self.observe(), np.float32), float(profit), self.t == self.length, False, {}

    def begin(self, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def observe(self) -> list[float]:
        raise NotImplementedError

    def trade(self, action: float) -> float:
        raise NotImplementedError


class Inventory(Business):
    """Order up to 100 units a day of a good that spoils. Its selling price is a random walk, unseen at the start."""

    length = 28
    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Box(0, 100, (1,))

    def begin(self, rng: np.random.Generator) -> None:
        self.stock = 0.0
        self.prices = 3 * np.exp(np.append(0, rng.normal(0, 0.065, self.length)).cumsum())
        self.forecasts = rng.uniform(15, 55, self.length + 1)
        self.demands = rng.poisson(self.forecasts)

    def observe(self) -> list[float]:
        return [self.stock, self.forecasts[self.t], self.prices[self.t], self.length - self.t]

    def trade(self, action: float) -> float:
        sold = min(self.stock + action, self.demands[self.t])
        self.stock = 0.7 * (self.stock + action - sold)
        return self.prices[self.t] * sold - action

    @staticmethod
    def operator(obs: np.ndarray, is_better: bool, rng: np.random.Generator) -> float:
        """The better one orders what the forecast needs; the other half trusts it."""
        stock, forecast, *_ = obs
        return (forecast + 2 if is_better else 0.5 * forecast + 19.5) - stock + rng.normal(0, 3)


class Pricing(Business):
    """Choose one of 9 prices each week. The market's size, seen from the start, scales all revenue."""

    length = 20
    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(9)

    def begin(self, rng: np.random.Generator) -> None:
        self.market = 1000 * rng.lognormal(0, 0.5)
        self.rival_prices = rng.uniform(6, 12, self.length + 1)
        self.noise = rng.lognormal(0, 0.1, self.length)

    def observe(self) -> list[float]:
        return [self.market, self.rival_prices[self.t], self.length - self.t]

    def trade(self, action: float) -> float:
        price = 4 + action
        return price * self.market * self.noise[self.t] / (1 + np.exp((price - self.rival_prices[self.t]) / 2))

    @staticmethod
    def operator(obs: np.ndarray, is_better: bool, rng: np.random.Generator) -> int:
        """The better one undercuts the rival by a little; the other by hardly anything."""
        return int(np.clip(round(obs[1] - 4 - (1.5 if is_better else 0.55) + rng.normal(0, 0.6)), 0, 8))


class Battery(Business):
    """Charge or discharge by up to 0.01 MWh an hour beside a solar plant, whose weather is unseen at the start."""

    length = 48
    observation_space = spaces.Box(-np.inf, np.inf, (5,))
    action_space = spaces.Box(-0.01, 0.01, (1,))

    def begin(self, rng: np.random.Generator) -> None:
        self.charge = 0.0
        self.angles = 2 * np.pi * np.arange(self.length + 1) / 24
        self.prices = 100 + 50 * np.sin(self.angles - 3) + rng.normal(0, 15, self.length + 1)
        self.solar = np.maximum(-np.cos(self.angles), 0) * rng.uniform(0, 0.055, 3).repeat(24)[: self.length + 1]

    def observe(self) -> list[float]:
        angle = self.angles[self.t]
        return [self.charge, self.prices[self.t], self.solar[self.t], np.sin(angle), np.cos(angle)]

    def trade(self, action: float) -> float:
        bought = np.clip(action, -self.charge, 0.05 - self.charge)
        self.charge += bought
        return self.prices[self.t] * (self.solar[self.t] - bought) - 5 * abs(bought)

    @staticmethod
    def operator(obs: np.ndarray, is_better: bool, rng: np.random.Generator) -> float:
        """The better one follows the price; the other follows the clock, a little late."""
        return ((100 - obs[1]) / 4000 if is_better else 0.006 * (obs[3] - obs[4])) + rng.normal(0, 0.002)


for task in (Inventory, Pricing, Battery):
    gym.register(f"Business/{task.__name__}-v0", task)
