"""Named arrays: dicts, data frames, and what npz, HDF5 and Parquet files hold."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_silfd.data.episode import Episode, allow_taken_actions
from sb3_silfd.data.fields import Fields, flattened, gather
from sb3_silfd.data.names import FLAGS, Selection, fields_among, plain, select_fields, selected_names
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.padding import MARKS
from sb3_silfd.data.readers.imitation import LEGACY_KEYS, read_imitation_npz
from sb3_silfd.data.readers.native import HEADER, read_native
from sb3_silfd.data.readers.records import by_column, holds_steps
from sb3_silfd.data.readers.stacks import unstacked
from sb3_silfd.data.steps import Steps, is_discount, located

#: Under these keys a dict may keep its steps or episodes, beside metadata
CONTAINERS = ("steps", "transitions", "episodes", "trajectories", "data")

Read = Callable[[str], Any]


def read_mapping(source: Any, options: ReadOptions) -> Any:
    """A dict of arrays, a data frame, or a dict that holds episodes."""
    if HEADER in source.keys():
        return read_native(source)
    if all(key in source.keys() for key in LEGACY_KEYS):
        return read_imitation_npz(source)
    if hasattr(source, "reset_index"):
        source = source.reset_index([name for name in source.index.names if name and name not in source])
    if not isinstance(source, dict):
        keys = {str(key): key for key in source.keys()}
        return read_arrays(keys, lambda name: source[keys[name]], options)
    arrays = {name: value for name, value in flattened(source).items() if value is not None}
    if "actions" not in fields_among([name for name in arrays if not name.startswith(CONTAINERS)], options.columns):
        key = next((key for key in CONTAINERS if isinstance(source.get(key), dict | list)), None)
        if key is not None:
            inner = (
                by_column(source[key]) if isinstance(source[key], list) and holds_steps(source[key], options) else source[key]
            )
            around = {name: value for name, value in source.items() if isinstance(value, str | int)}
            return {**around, **inner} if isinstance(inner, dict) else inner
        if episodes := [{"episode": key, **value} for key, value in source.items() if isinstance(value, Mapping)]:
            if "actions" in fields_among(flattened(episodes[0]), options.columns):
                return episodes
    return read_arrays(arrays, arrays.__getitem__, options)


def read_arrays(
    names: Collection[str], read: Read, options: ReadOptions, layout: str = "arrays of steps", ordered: bool = True
) -> Steps | list[Steps]:
    """Arrays of steps end to end, arrays with an axis of episodes, or arrays that are numbered by episode."""
    if groups := _numbered_episodes(names, options):
        episodes = read_groups(groups, read, options, "arrays numbered by episode (d3rlpy)")
        # d3rlpy stores finished episodes only: those that did not terminate timed out.
        timed_out = {"truncated": np.array(True)} if "num_episodes" in names else {}
        return [replace(steps, fields={**timed_out, **steps.fields}) for steps in episodes]
    steps = read_steps(names, read, options, layout, ordered)
    # Stable Baselines 2 lists the return of each finished episode, which tells whether the last one is.
    if "episode_returns" in names and "episode_starts" in steps.fields:
        finished = np.size(read("episode_returns")) == 1 + np.count_nonzero(steps.fields["episode_starts"][1:])
        return replace(steps, notes=["layout: Stable Baselines 2 expert data"], finished=bool(finished))
    return unstacked(steps, options)


def read_steps(names: Collection[str], read: Read, options: ReadOptions, layout: str, ordered: bool = True) -> Steps:
    """Read the arrays that hold fields, and no others."""
    selection = select(names, options, ordered)
    fields = gather(selection, read)
    if str(selection.get("action_masks")).startswith("info") and np.ndim(fields["action_masks"]) == 2:
        space = options.env_info.action_space or spaces.Discrete(fields["action_masks"].shape[1])
        masked = Episode(fields["observations"], fields["actions"], action_masks=fields["action_masks"])
        fields["action_masks"] = allow_taken_actions(masked, space).action_masks
    return Steps(fields, describe(layout, selection, names), marks=marks_among(names, fields))


def read_groups(groups: Mapping[Any, Mapping[str, str]], read: Read, options: ReadOptions, layout: str) -> list[Steps]:
    """:param groups: For each episode's id, the names of its arrays, and what ``read`` calls them"""
    episodes = []
    for key, names in groups.items():
        with located(f"episode {key}, "):
            steps = read_steps(names, lambda name, names=names: read(names[name]), options, layout, ordered=False)  # type: ignore[misc]
        episodes.append(replace(steps, fields={"episode": np.array(key), **steps.fields}, is_episode=True))
    return episodes


def select(names: Collection[str], options: ReadOptions, ordered: bool = True) -> Selection:
    """``select_fields``, leaving out the keys that a Dict env has no use for."""
    columns = options.columns
    if not options.require_episodes and "rewards" not in fields_among(names, columns):
        columns = {**columns, "rewards": None}  # Whoever needs no returns need not be asked about total_reward.
    selection = select_fields(names, columns, ordered)
    # LeRobot's next.done is a termination, unless a time limit says otherwise.
    if selection.get("done") == "next.done" and "terminated" not in selection and not options.env_info.max_episode_steps:
        selection["terminated"] = selection.pop("done")
    if isinstance(space := options.env_info.observation_space, spaces.Dict):
        used = {key for layer in options.dict_spaces for key in layer}
        for field in ("observations", "next_observations"):
            if isinstance(keys := selection.get(field), dict) and set(space) <= keys.keys():
                selection[field] = {key: where for key, where in keys.items() if key.partition("/")[0] in used or key in used}
    return selection


def marks_among(names: Collection[str], fields: Fields) -> frozenset[str]:
    """See ``Steps.marks``."""
    marks = MARKS.intersection(map(plain, names))
    return marks if is_discount(fields.get("discount")) else marks - {"discount", "discounts"}


def describe(layout: str, selection: Selection, names: Collection[str]) -> list[str]:
    """Notes on what was read, and what was not."""

    def brief(names: Sequence[str]) -> str:
        return ", ".join(names if len(names) <= 6 else [*names[:2], "...", names[-1]])

    used = "; ".join(f"{field} = {brief(selected_names(where))}" for field, where in selection.items())
    taken = set(selected_names(selection))
    unused = [name for name in names if name not in taken]
    return [f"layout: {layout}", f"columns: {used}" + (f"; unused: {brief(unused)}" if unused else "")]


def _numbered_episodes(names: Collection[str], options: ReadOptions) -> dict[int, dict[str, str]]:
    """``observations_0, rewards_0, observations_1, ...``, where no array runs through all episodes."""
    groups: dict[int, dict[str, str]] = {}
    others = []
    for name in names:
        if match := re.fullmatch(r"(\D+)_(\d+)(?:_(\d+))?", name):
            groups.setdefault(int(match[2]), {})[f"{match[1]}/{match[3]}" if match[3] else match[1]] = name
        else:
            others.append(name)
    if not groups or fields_among(others, {}):
        return {}
    found = fields_among(next(iter(groups.values())), options.columns)
    alike = len({frozenset(group) for group in groups.values()}) == 1
    is_episodes = alike and {"observations", "actions"} <= found and found & {"rewards", *FLAGS}
    return dict(sorted(groups.items())) if is_episodes else {}
