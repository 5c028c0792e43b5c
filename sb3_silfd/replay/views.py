"""Ways to read stored steps: as n-step transitions, as windows, and as returns. None crosses an episode's end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_silfd.replay.store import STEP, TERMINATED, TRUNCATED, EpisodeStore, JoinedStores
from sb3_silfd.utils.jit import njit

Stores = EpisodeStore | JoinedStores


class Transitions(NamedTuple):
    """
    For ``B`` steps, the parts of the target ``returns + discounts * value(observations of next_rows)``, each of shape (B,).

    :param returns: Discounted sums of rewards; NaN where they were not recorded
    :param discounts: Gamma to the number of steps summed, or 0 where the episode terminated
    """

    returns: np.ndarray
    discounts: np.ndarray
    next_rows: np.ndarray


def transitions(
    stores: Stores,
    rows: np.ndarray,
    n_steps: int | Sequence[int],
    gamma: float,
    normalize_reward: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Transitions:
    """
    Sum the rewards of up to ``n_steps`` from each row on, stopping early at the last stored step of its episode.

    :param n_steps: With ``H`` numbers, each field of the result has shape (H, B)
    :param normalize_reward: Turns single raw rewards into those to be summed; it must keep 0 at 0
    """
    paths = stores.follow(rows, int(np.max(n_steps)))
    return along(stores, paths, normalize_reward(stores.take("reward", paths)), n_steps, gamma)


def along(stores: Stores, paths: np.ndarray, rewards: np.ndarray, n_steps: int | Sequence[int], gamma: float) -> Transitions:
    """The ``transitions`` along ``paths`` from ``stores.follow``, with these ``rewards`` for their rows."""
    horizons = np.array(n_steps, np.int64)
    parts = _sum_rewards(rewards, stores.take("kind", paths), paths, horizons.ravel(), float(gamma))
    return Transitions(*(parts if horizons.ndim else (part[0] for part in parts)))


def windows(stores: Stores, first_rows: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """
    Runs of consecutive steps.

    :return: The rows, and which of them are not padding, each of shape (B, length). Padding repeats the episode's last step.
    """
    paths = stores.follow(first_rows, length)
    valid = paths[:, 1:] != paths[:, :-1]
    last = paths[np.arange(len(paths)), valid.sum(axis=1) - 1]
    return np.where(valid, paths[:, :-1], last[:, None]), valid


class Extents(NamedTuple):
    """For ``B`` rows: the first row held of each one's episode, the steps before it, and the steps from it on."""

    first_rows: np.ndarray
    n_before: np.ndarray
    n_left: np.ndarray


def extents(stores: JoinedStores, rows: np.ndarray) -> Extents:
    """Where ``rows`` lie in their episodes, which must have been added whole, so that they do not interleave."""
    demos, agent = stores.demos, stores.agent
    links = demos.columns["to_next"][: len(demos)], agent.columns["to_next"][: len(agent)]
    return Extents(*_extents(*links, agent.oldest % max(len(agent), 1), rows))


def later_rows(stores: JoinedStores, rows: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """
    For each step, one of the later rows of its episode, whose observation hindsight relabelling can take as the goal.

    :param fractions: From 0 for the next row up to 1 for the last one stored. Uniform fractions give uniform choices.
    """
    n_demo_rows = len(stores.demos)
    links = stores.demos.columns["to_next"], stores.agent.columns["to_next"]
    return _later(*links, n_demo_rows, rows, fractions)


@njit
def discounted_returns(
    rewards: np.ndarray, kinds: np.ndarray, values: np.ndarray, gamma: float, next_return: float, lam: float = 1.0
) -> np.ndarray:
    """
    The return from each of consecutive rows of whole episodes; NaN where the rewards were not recorded.

    :param values: They complete the return of a truncated episode, in its last row
    :param next_return: That of the row after the last, if that one is a step
    :param lam: Below 1, these are TD(lambda) returns, which also draw on the values of the steps ahead
    """
    returns = np.empty(len(rewards), np.float32)
    running = next_return
    for row in range(len(rewards) - 1, -1, -1):
        if kinds[row] == STEP:
            returns[row] = running = rewards[row] + gamma * running
            running += (1 - lam) * (values[row] - running)
        else:
            returns[row] = running = values[row] if kinds[row] == TRUNCATED else 0.0
    return returns


@njit
def _sum_rewards(
    rewards: np.ndarray, kinds: np.ndarray, paths: np.ndarray, horizons: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = len(horizons), len(paths)
    returns, discounts, next_rows = np.empty(shape, np.float32), np.empty(shape, np.float32), np.empty(shape, np.int64)
    for h, horizon in enumerate(horizons):
        for k in range(len(paths)):
            total, discount = 0.0, 1.0
            for step in range(horizon):
                if paths[k, step + 1] != paths[k, step]:
                    total += discount * rewards[k, step]
                    discount *= gamma
            returns[h, k], next_rows[h, k] = total, paths[k, horizon]
            discounts[h, k] = 0.0 if kinds[k, horizon] == TERMINATED else discount
    return returns, discounts, next_rows


@njit
def _extents(demo_links: np.ndarray, agent_links: np.ndarray, oldest_agent_row: int, rows: np.ndarray) -> np.ndarray:
    found = np.zeros((3, len(rows)), np.int64)
    for k in range(len(rows)):
        is_demo = rows[k] < len(demo_links)
        to_next, offset, oldest = (demo_links, 0, 0) if is_demo else (agent_links, len(demo_links), oldest_agent_row)
        first = last = rows[k] - offset
        while first != oldest and to_next[first - 1]:
            first = first - 1 if first else len(to_next) - 1
            found[1, k] += 1
        while to_next[last]:
            last += to_next[last]
            found[2, k] += 1
        found[0, k] = first + offset
    return found


@njit
def _later(
    demo_links: np.ndarray, agent_links: np.ndarray, n_demo_rows: int, rows: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    later = np.empty(len(rows), np.int64)
    for k in range(len(rows)):
        to_next, offset = (demo_links, 0) if rows[k] < n_demo_rows else (agent_links, n_demo_rows)
        row, n_left = rows[k] - offset, 0
        while to_next[row]:
            row, n_left = row + to_next[row], n_left + 1
        row = rows[k] - offset
        for _ in range(min(int(fractions[k] * n_left) + 1, n_left)):
            row += to_next[row]
        later[k] = row + offset
    return later
