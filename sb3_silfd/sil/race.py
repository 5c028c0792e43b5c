"""Letting the env judge between policies, which play from the same seeds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.special import stdtrit
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_silfd.acting.driver import PolicyDriver
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.rollout import Played, roll_out
from sb3_silfd.common.standardize import has_standardizer
from sb3_silfd.replay.demos import DemoStore
from sb3_silfd.sil.candidates import Candidate
from sb3_silfd.sil.features import luck_of_starts
from sb3_silfd.sil.progress import TIE
from sb3_silfd.utils.observations import Observations, join_observations, take_rows

#: A policy is dropped only after this many seeds on which it did not tie with the leader, or this many in all
MIN_DECISIVE, MAX_TIED = 3, 12
#: It is dropped once it is this sure not to beat the leader by more than ``MARGIN`` standard deviations of the returns
CONFIDENCE, MARGIN = 0.95, 0.03
#: A race may take this share of the steps given to ``learn``. Of fewer, it may take this many, up to half of them.
BUDGET_SHARE, SMALL_BUDGET = 0.08, 2000
#: Beyond this many steps the budget grows as their square root: clones that are still level differ too little to matter
LONG_RUN = 100_000
MAX_LENGTH = 4
#: The agent first plays the beginnings of this many episodes, this long, to show the range of the observations
N_SCOUTS, SCOUT_LENGTH = 8, 16


def race_budget(n_steps: float) -> float:
    """The part of ``n_steps`` that a race may take."""
    return max(BUDGET_SHARE * min(n_steps, np.sqrt(n_steps * LONG_RUN)), min(SMALL_BUDGET, n_steps / 2))


class Stopped(Exception):
    """A callback has asked for training to stop."""


class _SideBySide:
    """Lets each env be played by a driver of its own. Envs beyond the last driver follow that one."""

    def __init__(self, drivers: Sequence[PolicyDriver]):
        self.drivers = drivers

    def predict(
        self, obs: Any, state: Any, episode_start: np.ndarray, deterministic: bool, action_masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, None]:
        answers = {
            driver: driver.act(obs, episode_starts=episode_start, masks=action_masks) for driver in dict.fromkeys(self.drivers)
        }
        actions = answers[self.drivers[-1]].copy()
        for index, driver in enumerate(self.drivers):
            actions[index] = answers[driver][index]
        return actions, None


class Race:
    """
    Plays policies on a training env, and keeps their returns by seed.

    :param demos: Episodes are cut off at ``MAX_LENGTH`` times the length of the longest of these
    :param on_step: Is given the ``locals`` of every step, and returns False to raise ``Stopped``
    """

    def __init__(self, env: VecEnv, demos: DemoStore, on_step: Callable[[dict[str, Any]], bool], rng: np.random.Generator):
        self.env, self.on_step = env, on_step
        self.max_length = MAX_LENGTH * int(demos.info["n_steps"].max())
        self.n_steps = 0
        self._first_seed = int(rng.integers(2**30))
        self._returns: dict[PolicyDriver, list[float]] = {}
        self._starts: dict[PolicyDriver, list[Observations]] = {}

    def episodes(self, jobs: Sequence[tuple[PolicyDriver, int]], max_length: int) -> list[Played]:
        """An episode for each pair of a driver and the number of a seed, in their order."""
        played: list[Played] = []
        for start in range(0, len(jobs), self.env.num_envs):
            drivers, numbers = zip(*jobs[start : start + self.env.num_envs], strict=True)
            driver = drivers[0] if len(set(drivers)) == 1 else PolicyDriver(_SideBySide(drivers), self.env)  # type: ignore[arg-type]
            heat = []
            for step in roll_out(self.env, driver, [self._first_seed + number for number in numbers], max_length):
                self.n_steps += self.env.num_envs
                if not self.on_step(step.locals):
                    raise Stopped
                heat += [episode for episode in step.episodes if episode.seed_index is not None]
            played += sorted(heat, key=lambda episode: episode.seed_index or 0)
        return played

    def scout(self, policy: BasePolicy, n_steps: float) -> Observations | None:
        """
        Observations that the env shows ``policy``, if its inputs are scaled. Demonstrations may cover only a corner of them.

        :param n_steps: The env steps that remain for this call of ``learn``
        """
        if not (has_standardizer(policy) or EnvView(self.env).normalizes_obs):
            return None
        driver = PolicyDriver(policy, self.env, deterministic=False)
        length = int(np.clip(race_budget(n_steps) / 4 / max(N_SCOUTS, self.env.num_envs), 1, SCOUT_LENGTH))
        played = self.episodes([(driver, number) for number in range(N_SCOUTS)], length)
        return join_observations(np.concatenate, [each.episode.observations for each in played])

    def play(self, drivers: Sequence[PolicyDriver], n_seeds: int) -> None:
        """Let each driver play those of the first ``n_seeds`` that it has not played yet."""
        jobs = [(driver, n) for n in range(n_seeds) for driver in drivers if n >= len(self._returns.get(driver, ()))]
        with _held_statistics(self.env):
            episodes = self.episodes(jobs, self.max_length)
        for (driver, _), played in zip(jobs, episodes, strict=True):
            self._returns.setdefault(driver, []).append(played.score)
            self._starts.setdefault(driver, []).append(take_rows(played.episode.observations, [0]))

    def raw_returns(self, driver: PolicyDriver) -> np.ndarray:
        """A driver's returns by seed."""
        return np.array(self._returns[driver])

    def returns(self) -> dict[PolicyDriver, np.ndarray]:
        """Each driver's returns by seed, less the luck of their starts. That changes no difference where seeds are heeded."""
        raw = [np.array(returns) for returns in self._returns.values()]
        starts = join_observations(np.concatenate, [obs for starts in self._starts.values() for obs in starts])
        luck = luck_of_starts(starts, np.concatenate([part - part.mean() for part in raw]), np.random.default_rng(0))
        parts = np.split(np.concatenate(raw) - luck, np.cumsum([len(part) for part in raw])[:-1])
        return dict(zip(self._returns, parts, strict=True))

    def best(self, sources: Mapping[PolicyDriver, Candidate | None], max_steps: float) -> list[PolicyDriver]:
        """
        Play until one driver is left, or the next seed would pass ``max_steps``. Each plays one seed at least.

        :param sources: The drivers, each with what it was cloned from
        :return: The ``winner`` and any driver that tied with it on every seed, in the order given
        """
        left, n_seeds, steps_per_episode = list(sources), 0, 0.0
        while True:
            n_more = max(self.env.num_envs // len(left), n_seeds // 4, 1)
            if n_seeds:
                n_more = min(n_more, int((max_steps - self.n_steps) / steps_per_episode / len(left)))
            if n_more > 0:
                n_seeds, before = n_seeds + n_more, self.n_steps
                self.play(left, n_seeds)
                steps_per_episode = (self.n_steps - before) / n_more / len(left)
            returns = self.returns()
            leader = max(left, key=lambda driver: returns[driver].mean())
            behind = {driver: differences(returns[driver], returns[leader]) for driver in left}
            tied = [driver for driver in left if not behind[driver].any()]
            left = [d for d in left if d in tied or not is_settled(behind[d], MARGIN * returns[leader].std())]
            if n_more <= 0 or (left == tied and (len(tied) == 1 or n_seeds >= MAX_TIED)):
                first = returns[winner({driver: sources[driver] for driver in left}, returns)]
                return [driver for driver in left if not differences(returns[driver], first).any()]


@contextmanager
def _held_statistics(env: VecEnv) -> Iterator[None]:
    """Keep ``VecNormalize`` as the policies were trained under it."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None:
        yield
        return
    was_training, normalizer.training = normalizer.training, False
    try:
        yield
    finally:
        normalizer.training = was_training


def winner(sources: Mapping[PolicyDriver, Candidate | None], returns: Mapping[PolicyDriver, np.ndarray]) -> PolicyDriver:
    """
    The driver with the highest mean return, except that a clone of part of an earlier one's episodes must clearly beat it.

    Fewer episodes cover fewer situations, which a short race may not have met.
    """
    eligible: list[PolicyDriver] = []
    for driver, source in sources.items():
        wider = [other for other in eligible if source is not None and source.is_part_of(sources[other])]
        gaps = [differences(returns[other], returns[driver]) for other in wider]
        if all(len(each) == 1 or _upper_bound(each) < 0 for each in gaps):
            eligible.append(driver)
    return max(eligible, key=lambda driver: returns[driver].mean())


def differences(returns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``returns - others`` on the seeds that both have, with rounding errors as 0."""
    returns, others = returns[: len(others)], others[: len(returns)]
    return np.where(np.abs(returns - others) > TIE * np.abs(others).max(), returns - others, 0)


def is_settled(gaps: np.ndarray, margin: float) -> bool:
    """Whether paired differences show that their true mean is at most ``margin``."""
    return bool((np.count_nonzero(gaps) >= MIN_DECISIVE or len(gaps) >= MAX_TIED) and _upper_bound(gaps) <= margin)


def _upper_bound(gaps: np.ndarray) -> float:
    """On their true mean, by Student's t."""
    return float(gaps.mean() + stdtrit(len(gaps) - 1, CONFIDENCE) * gaps.std(ddof=1) / np.sqrt(len(gaps)))
