"""Comparing policies on the same starts, with each other and with the demonstrations."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_silfd.acting.driver import PolicyDriver, PolicySource, open_policy, own_wrappers
from sb3_silfd.acting.scoring import Scores, episode_seeds, score
from sb3_silfd.data.env_info import opened
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.checks import as_number
from sb3_silfd.utils.intervals import Estimate, mean_estimate, paired_rate_difference, rate_estimate, unpaired_difference

DEMOS = "demonstrations"


@dataclass(frozen=True)
class Evaluation(Mapping[str, Scores]):
    """
    Each policy's ``Scores`` by its name: ``returns``, ``lengths`` and ``successes``, with an entry for each episode.

    Printing it gives the report. The methods return an ``Estimate``: a ``value``, and its 95% interval ``low`` to ``high``.
    """

    scores: dict[str, Scores]
    demos: Demonstrations | None = None

    def __getitem__(self, name: str) -> Scores:
        return self.scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def mean_return(self, name: str | None = None) -> Estimate:
        """The average return of a policy; by default of the first."""
        return mean_estimate(self[name or next(iter(self))].returns)

    def success_rate(self, name: str | None = None) -> Estimate | None:
        """The success rate of a policy, by default of the first; None if the env reports no successes."""
        successes = self[name or next(iter(self))].successes
        return None if successes is None else rate_estimate(successes)

    def difference(self, name: str, baseline: str) -> Estimate:
        """How much more ``name`` returns than ``baseline``, compared start by start."""
        return mean_estimate(self[name].returns - self[baseline].returns)

    def __str__(self) -> str:
        baseline, *others = self
        figures = [["", "Episodes", "Average return", "Success rate", "Length"]]
        for name, scores in self.items():
            estimates = _format(self.mean_return(name)), _format(self.success_rate(name), ".0%")
            figures.append([name, str(len(scores.returns)), *estimates, f"{scores.lengths.mean():.0f}"])

        differences = [["Differences", "Average return", "Success rate"]]
        for name in others:
            first, second = self[name].successes, self[baseline].successes
            rates = None if first is None or second is None else paired_rate_difference(first, second)
            returns = self.difference(name, baseline)
            differences.append([f"{name} - {baseline} (paired)", _format(returns, "+"), _format(rates, "+.0%")])

        if demos := self.demos:
            shown = _format(mean_estimate(demos.returns)) if demos.has_rewards else "not recorded"
            figures.append([DEMOS, str(len(demos)), shown, "", f"{demos.lengths.mean():.0f}"])
            for name, scores in self.items() if demos.has_rewards else ():
                differences.append([f"{name} - {DEMOS}", _format(unpaired_difference(scores.returns, demos.returns), "+")])
        tables = [_table(rows) for rows in (figures, differences) if len(rows) > 1]
        return "\n\n".join([*tables, "95% intervals are in brackets."])


def evaluate(
    policies: PolicySource | Sequence[PolicySource] | Mapping[str, PolicySource],
    env: str | gym.Env | VecEnv,
    n_episodes: int = 100,
    seed: int = 0,
    *,
    demos: Any = None,
    deterministic: bool = True,
    max_episode_steps: int | None = None,
    verbose: int = 1,
) -> Evaluation:
    """
    Play policies from the same starts, and print their average returns, success rates and differences, with intervals.

    A function is shown raw observations, and a model that still has its env sees them through that env's wrappers.
    Anything else sees the observations of ``env``.

    :param policies: A model, a saved model's path, or a function from one observation to one action; a list of these;
        or a dict that names them. The others are compared with the first.
    :param env: An env id, env or VecEnv. The envs of a VecEnv share the episodes.
    :param n_episodes: Episodes for each policy
    :param seed: Chooses the starts
    :param demos: Anything that ``Demonstrations.load`` takes, to be shown beside the policies
    :param deterministic: Passed to a model's ``predict``
    :param max_episode_steps: Where episodes are cut off. By default at the env's time limit, or else at 10,000 steps.
    :param verbose: 0 prints nothing
    """
    seeds = episode_seeds(as_number("seed", seed, int), as_number("n_episodes", n_episodes, int, least=1))
    if max_episode_steps is not None:
        max_episode_steps = as_number("max_episode_steps", max_episode_steps, int, least=1)
    with opened(env) as env:
        vec_env = _vectorized(env)
        demos = None if demos is None else Demonstrations.load(demos, env)
        drivers = [_driver(name, source, vec_env, deterministic) for name, source in named(policies).items()]
        evaluation = Evaluation({driver.name: score(vec_env, driver, seeds, max_episode_steps) for driver in drivers}, demos)
    if verbose >= 1:
        print(evaluation)
    return evaluation


def named(policies: PolicySource | Sequence[PolicySource] | Mapping[str, PolicySource]) -> dict[str, PolicySource]:
    """Policies by name. Those without one are called by their path, function or class, and numbered where these repeat."""
    if isinstance(policies, Mapping | list | tuple) and not policies:
        raise ValueError("policies: expected at least one, got none")
    if isinstance(policies, Mapping):
        return {str(name): source for name, source in policies.items()}
    sources = policies if isinstance(policies, Sequence) and not isinstance(policies, str) else [policies]
    names = [
        os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "__name__", type(source).__name__)
        for source in sources
    ]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} #{number}": source
        for number, (name, source) in enumerate(zip(names, sources, strict=True), 1)
    }


def _vectorized(env: gym.Env | VecEnv) -> VecEnv:
    if isinstance(env, VecEnv):
        return env
    if not isinstance(env, gym.Env):
        raise ValueError(f"env: expected an env id, a gymnasium env or a VecEnv, got {type(env).__name__}")
    space = env.observation_space
    if any(part.shape is None for part in (space.values() if isinstance(space, spaces.Dict) else [space])):
        raise ValueError(f"env: expected observations that are arrays or a flat Dict of arrays, got {space}")
    return DummyVecEnv([lambda: env])


def _driver(name: str, source: PolicySource, env: VecEnv, deterministic: bool) -> PolicyDriver:
    policy = open_policy(source, name=name)
    own_env = getattr(policy, "env", None)
    takes_raw = not hasattr(policy, "predict") or (isinstance(own_env, VecEnv) and own_env is not env)
    return PolicyDriver(policy, env, deterministic, own_wrappers(policy, env) if takes_raw else None, name)


def _format(estimate: Estimate | None, spec: str = "") -> str:
    """A value and its interval. Unless ``spec`` gives the decimals, there are enough to show the interval's width."""
    if estimate is None:
        return ""
    if not spec.endswith("%"):
        width = estimate.high - estimate.low
        spec += f",.{max(0, 1 - int(np.floor(np.log10(width))))}f" if width > 1e-6 * abs(estimate.value) else ",.6g"
    value, low, high = (format(number, spec) for number in estimate)
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def _table(rows: list[list[str]]) -> str:
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("   ".join(row).rstrip() for row in zip(*padded, strict=True))
