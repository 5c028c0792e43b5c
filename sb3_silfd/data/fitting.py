"""Checks episodes against an environment and casts them to its spaces. Arrays that already fit are not copied."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.casting import cast_actions, cast_masks, cast_observations, key_order, strays
from sb3_silfd.data.env_info import EnvInfo, are_different_tasks
from sb3_silfd.data.episode import Episode, Recording
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.structure import checked, for_each, refuse, same_layout, settle_endings
from sb3_silfd.data.wrappers import depths, pass_through, structured
from sb3_silfd.utils.observations import named_arrays

# Many envs overstep their own observation bounds now and then. Data is another env's only if this share of its rows does.
STRAY_ROWS = 0.25
PASSED_THROUGH = "the recording is raw, and was passed through "


def fit(recording: Recording, places: Sequence[str], options: ReadOptions) -> Recording:
    """
    Check episodes that come from one kind of source and, if the env is known, cast them to it.

    :param places: How an error about each episode starts
    :raises ValueError: naming the episode, the field, and the expected and actual value
    """
    env, recorded = options.env_info, recording.env_info
    episodes, notes = for_each(checked, recording.episodes, places), dict.fromkeys(recording.notes)
    clip = options.clip_actions or bool(recorded.clips_actions)
    if env.observation_space is None or (space := env.action_space) is None:
        return Recording(episodes, replace(recorded, clips_actions=clip or None), list(notes))
    if are_different_tasks(recorded.id, env.id):
        raise ValueError(
            f"{places[0].rpartition('episode ')[0]}env: expected demonstrations of {env.id}, got ones recorded on "
            f"{recorded.id}. To use them all the same, pass Demonstrations(demos.episodes), which names no env."
        )
    episodes = _fit_observations(episodes, places, recorded, options, notes)
    episodes = for_each(lambda episode: replace(episode, actions=cast_actions(episode.actions, space, clip)), episodes, places)
    # Whole numbers fit many spaces, but mean something else in each.
    if isinstance(recorded.action_space, spaces.Discrete) and recorded.action_space != space:
        raise ValueError(
            f"{places[0]}actions: expected ones for {space}, got ones recorded for {recorded.action_space}. "
            "Are they of another env?"
        )
    limit = env.max_episode_steps or recorded.max_episode_steps
    return Recording(episodes, EnvInfo(env.id or recorded.id, env.observation_space, space, limit), list(notes))


def make_uniform(recording: Recording, places: Sequence[str], options: ReadOptions) -> Recording:
    """Give fitted episodes of any sources one layout, masks to all if any has them, and their final endings."""
    episodes, space = same_layout(recording.episodes, places), options.env_info.action_space
    if space is not None and any(episode.action_masks is not None for episode in episodes):
        episodes = for_each(lambda episode: replace(episode, action_masks=cast_masks(episode, space)), episodes, places)
    return replace(recording, episodes=settle_endings(episodes, recording.env_info.max_episode_steps))


def _fit_observations(
    episodes: list[Episode], places: Sequence[str], recorded: EnvInfo, options: ReadOptions, notes: dict[str, None]
) -> list[Episode]:
    """Take the observations for the env's own if they fit it, and otherwise for those of an env beneath its wrappers."""
    space, wrappers = options.env_info.observation_space, options.wrappers
    assert space is not None

    def as_they_are() -> list[Episode]:
        order, own_notes = key_order(episodes, space), dict[str, None]()
        fitted = for_each(
            lambda e: replace(e, observations=cast_observations(e.observations, space, order, own_notes)), episodes, places
        )
        if recorded.observation_space != space:
            _check_bounds(fitted, places, space)
        notes.update(own_notes)
        return fitted

    raw = options.raw and not any(note.startswith(PASSED_THROUGH) for note in notes)
    # A wrapper that flattens a Dict knows the order of its keys.
    needs_order = isinstance(episodes[0].observations, dict) and not isinstance(space, spaces.Dict) and options.dict_spaces
    if not (raw or needs_order):
        with suppress(ValueError):
            return as_they_are()
    for depth in depths(wrappers) if options.raw is not False else ():
        inner = wrappers[depth - 1].env.observation_space
        if inner == space and not raw:
            continue
        try:
            rows = [structured(episode.observations, inner) for episode in episodes]
            if recorded.observation_space != inner and isinstance(inner, spaces.Box):
                _check_bounds([replace(e, observations=r) for e, r in zip(episodes, rows, strict=True)], places, inner)
        except ValueError:
            continue
        episodes, names = pass_through(episodes, rows, wrappers[:depth])
        episodes, recorded = for_each(checked, episodes, places), options.env_info
        notes[PASSED_THROUGH + ", ".join(names)] = None
        break
    else:
        if raw and depths(wrappers):
            inner = wrappers[depths(wrappers)[0] - 1].env.observation_space
            raise ValueError(f"{places[0]}observations: with raw=True, expected ones of {inner}, beneath the env's wrappers")
    try:
        return as_they_are()
    except ValueError as error:
        if wrappers or options.env_info.id is None or options.env_info.id != recorded.id:
            raise
        raise ValueError(
            f"{error} (The wrappers of envs in other processes are out of reach. To pass raw data through them, "
            "call Demonstrations.load with one wrapped gymnasium env first.)"
        ) from None


def _check_bounds(episodes: list[Episode], places: Sequence[str], space: spaces.Space) -> None:
    parts = {f"observations[{key!r}]": part for key, part in space.items()} if isinstance(space, spaces.Dict) else {}
    for field, box in (parts or {"observations": space}).items():
        if not isinstance(box, spaces.Box) or box.dtype == np.uint8 or not (box.bounded_below | box.bounded_above).any():
            continue
        arrays, outside = [named_arrays(episode.observations)[field] for episode in episodes], strays(box)
        counts = [np.count_nonzero(outside(array).reshape(len(array), -1).any(axis=1)) for array in arrays]
        share = sum(counts) / sum(map(len, arrays))
        if share > STRAY_ROWS:
            index = int(np.flatnonzero(counts)[0])
            hint = f"; {share:.0%} of all rows lie well outside. Are they of another env, normalised, or in another order?"
            refuse(outside(arrays[index]), arrays[index], places[index] + field, f"values in {box}", hint)
