"""Brings recorded arrays into the dtypes and shapes of spaces."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.episode import Episode
from sb3_silfd.data.fields import side_by_side
from sb3_silfd.data.names import how_to_name, natural_order
from sb3_silfd.data.structure import refuse
from sb3_silfd.utils.observations import Observations

# Rounding may carry an action this far beyond a bound, relative to the bound's size.
ACTION_TOLERANCE = 1e-4
# An observation lies well outside its bounds if it does so by this share of their width.
STRAY_MARGIN = 0.1
MAX_PERMUTED_KEYS = 5


def _bounds(space: Any) -> tuple[Any, Any]:
    """The lowest and highest values that a space allows."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return 0, 1


def cast(array: np.ndarray, space: spaces.Space, field: str) -> np.ndarray:
    """Rows of the space's shape and dtype, unless that would change a value."""
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(f"{field}: expected a Box, Discrete, MultiDiscrete or MultiBinary space, got {space}")
    shape, actual = space.shape or (), array.shape[1:]
    # Axes of length one may come and go, and a table can only hold flat rows.
    if [n for n in actual if n != 1] not in ([n for n in shape if n != 1], [math.prod(shape)]):
        raise ValueError(f"{field}: expected rows of shape {shape} for {space}, got {actual}")
    array = array.reshape(len(array), *shape)
    if np.dtype(space.dtype).kind == "f":
        if array.dtype.itemsize > np.dtype(space.dtype).itemsize:
            refuse(np.abs(array) > np.finfo(str(space.dtype)).max, array, field, f"values that {space.dtype} can hold")
    elif array.dtype != space.dtype or not isinstance(space, spaces.Box):
        if array.dtype.kind == "f":
            refuse(array != np.rint(array), array, field, f"whole numbers for {space}")
        low, high = _bounds(space)
        refuse((array < low) | (array > high), array, field, f"values in {space}")
    return array.astype(space.dtype, copy=False)


def _cast_frames(array: np.ndarray, space: spaces.Space, field: str, notes: dict[str, None]) -> np.ndarray:
    """``cast``, undoing what VecTransposeImage and VecFrameStack did to the data."""
    shape = space.shape or ()
    if array.shape[1:] == shape or array.ndim != len(shape) + 1:
        return cast(array, space, field)
    is_image = array.ndim == 4 and space.dtype == np.uint8
    for moved in (array, np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1)) if is_image else (array,):
        if (frames := _newest_frames(moved, shape)) is not None:
            done = "images transposed" if frames is moved else "stacked frames taken apart"
            notes[f"{field}: {done} from {array.shape[1:]} to {shape}"] = None
            return cast(frames, space, field)
    return cast(array, space, field)


def _newest_frames(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """The array if its rows have ``shape``. Of stacks, in which each row repeats the frames of the one before, the newest."""
    axes = [axis for axis, (actual, size) in enumerate(zip(array.shape[1:], shape, strict=True), 1) if actual != size]
    if len(axes) != 1:
        return None if axes else array
    stacks, size = np.moveaxis(array, axes[0], -1), shape[axes[0] - 1]
    if stacks.shape[-1] % size or not np.array_equal(stacks[1:, ..., :-size], stacks[:-1, ..., size:]):
        return None
    # Rows that never change prove nothing.
    if len(stacks) > 1 and (stacks[0, ..., :-size].any() or not stacks.any()) and (stacks == stacks[0]).all():
        return None
    return np.ascontiguousarray(np.moveaxis(stacks[..., -size:], -1, axes[0]))


def cast_observations(
    observations: Observations, space: spaces.Space, order: list[str] | None, notes: dict[str, None]
) -> Observations:
    """
    Observations as the env gives them.

    :param order: See ``key_order``
    :param notes: Gets a line for each adaptation
    """
    if isinstance(space, spaces.Dict):
        if not isinstance(observations, dict) or not set(space.spaces) <= set(observations):
            actual = sorted(observations) if isinstance(observations, dict) else f"an array of shape {observations.shape}"
            advice = how_to_name("observations", "{key: name, ...}")
            raise ValueError(f"observations: expected the keys {list(space.spaces)}, got {actual}. {advice}")
        if unused := sorted(set(observations) - set(space.spaces)):
            notes[f"observations: the env has no use for the keys {unused}"] = None
        return {key: _cast_frames(observations[key], space[key], f"observations[{key!r}]", notes) for key in space.spaces}
    if not isinstance(observations, dict):
        return _cast_frames(observations, space, "observations", notes)
    if order is None or set(order) != set(observations):
        sizes = {key: array[0].size for key, array in observations.items()}
        raise ValueError(
            f"observations: cannot tell which of these keys make up a row of {space}, and in what order: {sizes}. "
            + how_to_name("observations", "[name, ...]")
        )
    notes[f"observations: the keys {order} are joined in that order"] = None
    parts, field = [observations[key] for key in order], f"observations (the keys {order}, joined)"
    return _cast_frames(parts[0] if len(parts) == 1 else side_by_side(parts, field), space, field, notes)


def key_order(episodes: Sequence[Episode], space: spaces.Space) -> list[str] | None:
    """The order in which dict observations make up a vector, if the keys are numbers or the bounds allow only one."""
    dicts = [episode.observations for episode in episodes if isinstance(episode.observations, dict)]
    keys = sorted(dicts[0], key=natural_order) if dicts else []
    if len(keys) <= 1 or all(map(str.isdigit, keys)):
        return keys
    if not isinstance(space, spaces.Box) or len(keys) > MAX_PERMUTED_KEYS:
        return None
    shapes = {key: dicts[0][key].shape[1:] for key in keys}
    dicts = [arrays for arrays in dicts if {key: array.shape[1:] for key, array in arrays.items()} == shapes]
    if sum(map(math.prod, shapes.values())) != space.low.size:
        return None
    joined = {key: np.concatenate([arrays[key] for arrays in dicts]) for key in keys}
    extremes, outside = {key: np.stack([rows.min(axis=0), rows.max(axis=0)]) for key, rows in joined.items()}, strays(space)
    fitting = [
        list(order)
        for order in permutations(keys)
        if not outside(side_by_side([extremes[key] for key in order], "observations").reshape(-1, *space.shape)).any()
    ]
    return fitting[0] if len(fitting) == 1 else None


def strays(box: spaces.Box) -> Callable[[np.ndarray], np.ndarray]:
    """A function that tells which values lie well outside the bounds."""
    width = box.high.astype(np.float64) - box.low
    margin = STRAY_MARGIN * np.where(np.isfinite(width), width, 1.0)
    low, high = box.low - margin, box.high + margin
    return lambda rows: (rows < low) | (rows > high)


def cast_actions(actions: np.ndarray, space: spaces.Space, clip: bool) -> np.ndarray:
    """Actions as the env takes them. Beyond a Box's bounds, only rounding is clipped unless ``clip`` is set."""
    if isinstance(space, spaces.Discrete) and actions.shape[1:] == (space.n,) != (1,):
        if (np.count_nonzero(actions, axis=1) == 1).all() and (actions.max(axis=1) == 1).all():  # One-hot, as Dreamer has them
            actions = actions.argmax(axis=1) + space.start
    actions = cast(actions, space, "actions")
    if isinstance(space, spaces.Box) and ((actions < space.low) | (actions > space.high)).any():
        clipped = np.clip(actions, space.low, space.high)
        if not clip:
            hint = ". If they were recorded before clipping, pass clip_actions=True to Demonstrations.load (--clip-actions)."
            wrong = ~np.isclose(actions, clipped, ACTION_TOLERANCE, ACTION_TOLERANCE)
            refuse(wrong, actions, "actions", f"values in {space}", hint)
        return clipped
    return actions


def cast_masks(episode: Episode, space: spaces.Space) -> np.ndarray:
    """Masks are laid out as sb3-contrib has them: the choices of each action component, one component after another."""
    if isinstance(space, spaces.Box):
        raise ValueError(f"action_masks: expected none for the continuous actions of {space}, got some")
    (low, high), masks, actions = _bounds(space), episode.action_masks, episode.actions
    sizes = np.broadcast_to(high - low + 1, actions.shape[1:]).reshape(-1)
    if masks is None:
        return np.ones((len(actions), sizes.sum()), dtype=bool)
    if masks.shape[1] != sizes.sum():
        raise ValueError(f"action_masks: expected rows of {sizes.sum()} values for {space}, got {masks.shape[1]}")
    positions = (actions - low).reshape(len(actions), -1) + np.cumsum(sizes) - sizes
    forbidden = ~np.take_along_axis(masks, positions, axis=1)
    refuse(forbidden, actions.reshape(len(actions), -1), "actions", "one that action_masks allows")
    return masks
