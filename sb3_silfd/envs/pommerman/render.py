"""Draws an official observation as an RGB image."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from sb3_silfd.envs.pommerman.state import AGENT, BOMB, BOMB_LIFE, EXTRA_BOMB, EXTRA_RANGE, FLAME, KICK, RIGID, WOOD

TILE = 32

_FLOOR, _DARK, _WHITE = (222, 226, 214), (32, 32, 38), (250, 250, 250)
_AGENT_COLORS = ((0, 114, 178), (204, 60, 130), (0, 140, 100), (130, 90, 200))
_FLAME_COLORS = ((250, 214, 140), (246, 160, 50), (226, 74, 24))


def draw(obs: Mapping[str, Any]) -> np.ndarray:
    """An image of ``TILE`` pixels a cell. Flames pale as they age, and a bomb's red core grows as its time runs out."""
    cells = np.stack([obs["board"], obs["bomb_life"], obs["flame_life"]], axis=-1).astype(int).tolist()
    return np.vstack([np.hstack([_tile(*cell) for cell in row]) for row in cells])


@cache
def _tile(value: int, bomb_life: int, flame_life: int) -> np.ndarray:
    y, x = np.meshgrid(*[np.linspace(-1, 1, TILE)] * 2, indexing="ij")
    radius, edge = np.hypot(x, y), np.maximum(abs(x), abs(y))
    tile = np.full((TILE, TILE, 3), _FLOOR, np.uint8)
    tile[edge == 1] = (208, 212, 200)

    if value == RIGID:
        tile[edge < 1] = (84, 88, 98)
    elif value == WOOD:
        tile[edge < 1] = (176, 128, 76)
        tile[(abs(abs(y) - 0.35) < 0.05) & (edge < 1)] = (128, 88, 48)
    elif value == FLAME:
        tile[edge < 1] = _FLAME_COLORS[flame_life - 1]
        tile[abs(x) + abs(y) < 0.6] = (255, 240, 170)
    elif value in (EXTRA_BOMB, EXTRA_RANGE, KICK):
        disc, cross, arrow = radius < 0.35, np.minimum(abs(x), abs(y)) < 0.13, (x > -0.4) & (x + 2 * abs(y) < 0.5)
        tile[edge < 0.7] = (40, 150, 110)
        tile[(disc, cross, arrow)[value - EXTRA_BOMB] & (edge < 0.5)] = _WHITE
    elif value == BOMB or bomb_life:
        tile[radius < 0.88] = _DARK
        tile[radius < 0.7 * (1 - bomb_life / BOMB_LIFE)] = (230, 50, 40)
    if value >= AGENT:
        tile[radius < 0.68] = _AGENT_COLORS[value - AGENT]
        tile[np.hypot(abs(x) - 0.26, y + 0.14) < 0.15] = _WHITE
    return tile
