"""Planned and sloppy episodes for MiniGrid's tasks with a key and a door."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from minigrid.wrappers import ImgObsWrapper

from sb3_silfd import Demonstrations

LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE = 0, 1, 2, 3, 5
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))
EAST, SOUTH, WEST, NORTH = range(4)


def plan(world: Any) -> int:
    """The next action on a shortest way to the key, then the door, then the goal. It sees the whole grid."""
    things = {cell.type: cell for cell in world.grid.grid if cell is not None}
    if "key" in things and not things["door"].is_open:
        wanted, last_action = things["key"], PICK_UP
    elif not things["door"].is_open:
        wanted, last_action = things["door"], TOGGLE
    else:
        wanted, last_action = things["goal"], FORWARD
    start = (*map(int, world.agent_pos), world.agent_dir)
    queue, first_actions = deque([start]), {start: None}
    while queue:
        x, y, heading = state = queue.popleft()
        ahead = (x + HEADINGS[heading][0], y + HEADINGS[heading][1])
        cell, first = world.grid.get(*ahead), first_actions[state]
        if cell is wanted:
            return last_action if first is None else first
        moves = {FORWARD: (*ahead, heading)} if cell is None or cell.can_overlap() else {}
        for action, following in {**moves, LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}.items():
            if following not in first_actions:
                first_actions[following] = action if first is None else first
                queue.append(following)
    return PICK_UP if world.carrying is None else LEFT  # a dropped key blocks the way


def planned_and_sloppy(env_id: str, n_each: int = 20, sloppiness: float = 0.6, seed: int = 0) -> Demonstrations:
    """Episodes of the planner, then as many in which this share of its actions is random. Observations are images."""
    env, rng = ImgObsWrapper(gym.make(env_id)), np.random.default_rng(seed)
    planned = Demonstrations.record(env, lambda _: plan(env.unwrapped), n_each, seed)
    return planned + Demonstrations.record(
        env, lambda _: rng.integers(7) if rng.random() < sloppiness else plan(env.unwrapped), n_each
    )


def plan_memory(world: Any, has_seen_cue: bool) -> int:
    """MiniGrid-Memory: turn round and walk back until the cue is in view, then go to the object that matches it."""
    x, y = world.agent_pos
    if not has_seen_cue:
        return FORWARD if world.agent_dir == WEST else LEFT
    goal_x, goal_y = world.success_pos
    heading = EAST if x < goal_x else SOUTH if y < goal_y else NORTH
    return {0: FORWARD, 1: RIGHT}.get((heading - world.agent_dir) % 4, LEFT)


def planned_and_random(env_id: str, n_each: int = 50, seed: int = 0) -> Demonstrations:
    """For MiniGrid-Memory, episodes of ``plan_memory``, then as many random ones. Observations are images."""
    env, rng = ImgObsWrapper(gym.make(env_id)), np.random.default_rng(seed)
    world: Any = env.unwrapped
    has_seen_cue = False

    def act(_: np.ndarray) -> int:
        nonlocal has_seen_cue
        has_seen_cue = (has_seen_cue and world.step_count > 0) or world.agent_sees(1, world.height // 2 - 1)
        return plan_memory(world, has_seen_cue)

    return Demonstrations.record(env, act, n_each, seed) + Demonstrations.record(env, lambda _: rng.integers(7), n_each)


class Success(gym.Wrapper):
    """Reports ``is_success``. MiniGrid pays for nothing else."""

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, {**info, "is_success": reward > 0}
