"""Arrays whose first axis counts episodes: shaped (episodes, steps, values), or lists of unequal arrays."""

import math
from dataclasses import replace

import numpy as np

from sb3_silfd.data.fields import Fields, as_arrays, without_text
from sb3_silfd.data.names import FLAGS, LABELS
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.steps import Steps, is_blank
from sb3_silfd.utils.observations import map_observations, named_arrays, take_rows


def unstacked(steps: Steps, options: ReadOptions) -> Steps | list[Steps]:
    """One ``Steps`` for each episode if the arrays have such an axis, and otherwise ``steps``."""
    fields, actions = steps.fields, steps.fields["actions"]
    observations = list(named_arrays(fields["observations"]).values())
    if not np.ndim(actions) or not observations or any(array.shape[:1] != actions.shape[:1] for array in observations):
        return steps
    is_ragged = all(array.dtype == object for array in (actions, *observations))
    if not (is_ragged or _is_stacked(fields, observations, options)):
        return steps
    if not is_ragged:
        _refuse_steps_first(fields, observations[0])
        # Several zeros in a row of masks mark padding, where a single one would mark a termination.
        masks = fields.get("discount", np.zeros(0))
        if np.shape(masks) == actions.shape[:2] and (np.count_nonzero(masks == 0, axis=1) > 1).any():
            fields = {"lengths": np.count_nonzero(masks, axis=1), **{k: v for k, v in fields.items() if k != "discount"}}
    episodes = []
    for index in range(len(actions)):
        own = {}
        for name, value in fields.items():
            row = take_rows(value, index) if isinstance(value, dict) or value.shape[:1] == actions.shape[:1] else value
            own[name] = np.asarray(row) if name in LABELS else without_text(as_arrays(row, name))
        episodes.append(replace(steps, fields=own if is_ragged else _without_padding(own)))
    return episodes


def _is_stacked(fields: Fields, observations: list[np.ndarray], options: ReadOptions) -> bool:
    actions, space = fields["actions"], options.env_info.action_space
    if actions.ndim < 2 or actions.shape[1] < 2 or any(array.dtype.kind not in "biuf" for array in (actions, *observations)):
        return False
    if any(array.ndim < 2 or array.shape[1] - actions.shape[1] not in (0, 1) for array in observations):
        return False
    if space is not None and math.prod(actions.shape[1:]) == math.prod(space.shape or ()):
        return False
    # Rewards and flags are one number a step, so their shape tells.
    shapes = [np.shape(fields[name])[:2] for name in ("rewards", *FLAGS) if name in fields]
    if observations[0].ndim == 2 and getattr(options.env_info.observation_space, "shape", None) not in ((), (1,)):
        return set(shapes) == {actions.shape[:2]}
    if "rewards" in fields or (shapes and space is None and actions.ndim == 2):
        return shapes[0] == actions.shape[:2]
    return True


def _refuse_steps_first(fields: Fields, observations: np.ndarray) -> None:
    """A vector env's rollout has the same number of axes, but steps come first and episodes end anywhere."""
    shape = fields["actions"].shape[:2]
    flags = np.zeros(shape, bool)
    for name in FLAGS:
        if np.size(fields.get(name, 0)) == flags.size:
            flags |= fields[name].reshape(shape) == 1
    one_for_each = any(np.shape(fields.get(name, 0)) == shape[:1] for name in (*FLAGS, "lengths", "episode"))
    if flags.any(axis=1).all() or observations.shape[1] > shape[1] or one_for_each or shape[0] == 1:
        return
    block = np.nan_to_num(observations[:32, :32].astype(np.float32))
    along_first, along_second = (np.abs(np.diff(block, axis=axis)).mean() for axis in (0, 1))
    if flags[:, :-1].any() and shape[0] > shape[1] and not 2 * along_second < along_first:
        doubtful = not is_blank(observations[flags[:, :-1].any(axis=1), -1]).all()
    else:
        doubtful = bool(shape[0] > shape[1] and 0 < 2 * along_first < along_second)
    if doubtful:
        raise ValueError(
            f"actions: expected the axes (episodes, steps), but {shape} looks like (steps, envs). Pass a list with one dict "
            "for each env or episode, such as [{name: array[:, i] for name, array in data.items()} for i in range(n_envs)]."
        )


def _without_padding(fields: Fields) -> Fields:
    """One episode's rows, without those that only fill it up to the length of the others."""
    width, observations = len(fields["actions"]), named_arrays(fields["observations"]).values()
    ends = [np.flatnonzero(fields[name] == 1) for name in FLAGS if np.size(fields.get(name, 0)) == width]
    end = min((int(rows[0]) + 1 for rows in ends if len(rows)), default=None)
    if np.shape(fields.get("lengths", [])) == () and 0 < fields["lengths"] <= width:
        length = int(fields.pop("lengths"))
        length += end == length + 1  # A mask of 1 - done is zero in the last step.
    elif end is not None and all(_is_constant(array[end + len(array) - width :]) for array in observations):
        length = end
    else:
        values = [*observations, *(fields[name] for name in ("actions", "rewards") if name in fields)]
        arrays = [array[-width:] for array in values]
        length = width - int(np.argmin(np.all([is_blank(array) for array in arrays], axis=0)[::-1]))
    return {
        name: map_observations(lambda array: array[: length + len(array) - width] if array.ndim else array, value)
        for name, value in fields.items()
    }


def _is_constant(array: np.ndarray) -> bool:
    return np.array_equal(array[1:], array[:-1], equal_nan=True)
