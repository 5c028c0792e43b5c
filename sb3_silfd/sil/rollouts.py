"""Rolling an imitator out, to find what its behaviour is worth."""

from dataclasses import dataclass, field

import numpy as np
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_silfd.acting.driver import Policy, PolicyDriver, own_wrappers
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.vec_layers import stages

#: Fewer rollouts than this say too little about which of them are good
MIN_ROLLOUTS = 20
#: A faithful clone fails to repeat a given demonstration within this budget with a chance of exp(-20)
MAX_ROLLOUTS_PER_DEMO = 20


@dataclass
class Search:
    """
    The search for a good rollout. It goes on in the next ``learn`` if this one is too short for it.

    :param clone: The policy of ``driver``, if it is built like the agent's
    :param episodes: Those that are not pinned yet
    """

    n_demos: int = 0
    driver: PolicyDriver | None = None
    clone: ActorCriticPolicy | None = None
    episodes: list[Episode] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    n_steps: int = 0
    next_check: float = 0

    def add(self, episodes: list[Episode], spread_will_do: bool) -> bool:
        """
        Take finished episodes, and tell whether there are enough.

        :param spread_will_do: Ask only that the returns differ, and not that one stands out
        """
        self.episodes += episodes
        self.returns += [float(np.sum(episode.rewards)) for episode in episodes]  # type: ignore[arg-type]
        n_rollouts = len(self.returns)
        if self.n_demos and n_rollouts >= MAX_ROLLOUTS_PER_DEMO * self.n_demos:
            return True
        if n_rollouts < max(MIN_ROLLOUTS, self.n_demos, self.next_check):
            return False
        self.next_check = 1.1 * n_rollouts
        varies = bool(np.ptp(np.quantile(self.returns, [0.25, 0.75])))
        return has_standout(np.array(self.returns)) or (spread_will_do and varies)


def has_standout(returns: np.ndarray) -> bool:
    """
    Whether the best return beats the others by enough to learn from.

    It must exceed the upper quartile by half the interquartile range, and by 1% of the largest return in size.
    So a few failures among equal episodes do not make a success of the rest, and neither does rounding.
    """
    lower, upper = np.quantile(returns, [0.25, 0.75])
    return bool(returns.max() - upper > max((upper - lower) / 2, 0.01 * np.abs(returns).max()))


def imitator_driver(imitator: Policy, env: VecEnv) -> PolicyDriver:
    """Samples a ready imitator. Unless it has wrappers of its own, it sees ``env`` without ``VecNormalize``."""
    wrappers = own_wrappers(imitator, env) or [stage for stage in stages(env) if not isinstance(stage, VecNormalize)]
    return PolicyDriver(imitator, env, deterministic=False, wrappers=wrappers, name="il_policy")
