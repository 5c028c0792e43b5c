"""Finds the fields of a demonstration among a source's own names, and turns their values into arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from sb3_silfd.data.options import Columns
from sb3_silfd.utils.observations import Observations

# Names are compared in lower case, without separators or a plural s. Earlier ones win.
ALIASES = {
    "observations": "observation obs ob state s o",
    "next_observations": "nextobservation nextobs nextob nextstate newobs newstate obsnext observationnext statenext",
    "actions": "action act ac a",
    "rewards": "reward rew r",
    "action_masks": "actionmask infosactionmask infoactionmask",
    "terminated": "terminated termination isterminal term",
    "truncated": "truncated truncation timeout timelimittruncated trunc",
    # An episode's end, of either kind. Data from before gym 0.26 has only this, often under the name "terminal".
    "done": "done terminal isdone islast episodeend",
    "episode_starts": "episodestart isfirst",
    "episode": "episode episodeid episodeindex episodeidx episodenumber episodenum episodeno ep epid "
    "trajectory trajectoryid traj trajid",
    "step": "step stepid stepindex stepidx stepnumber timestep t frameindex",
    "env": "env envid envindex envidx",
    "group": "group",
}
VECTOR_FIELDS = ("observations", "next_observations", "actions", "action_masks")

Selection = dict[str, str | list[str] | dict[str, str | list[str]]]


def natural_order(name: object) -> list[Any]:
    """A sort key under which ``demo_2`` comes before ``demo_10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def find_fields(names: Collection[str], columns: Columns) -> Selection:
    """
    Say where each field is: under one name, in a list of columns to put side by side, or in a dict of these.

    :param names: The names that the source has
    :param columns: The caller's explicit choices, which win over the usual names
    """
    chosen: Selection = {}
    for given, value in columns.items():
        field = next((field for field in ALIASES if _rank(given, field) is not None), None)
        if field is None:
            raise ValueError(f"columns: expected fields among {', '.join(ALIASES)}, got {given!r}")
        chosen[field] = _look_up(value, names) if isinstance(value, str) else [_look_up(name, names) for name in value]
    if "observations" in chosen and "next_observations" not in chosen:
        # The usual next observations would have other parts than the chosen ones, so only their twins will do.
        twins = [f"next_{name}" for name in selected_names(chosen["observations"])]
        chosen["next_observations"] = (
            [] if not set(twins) <= set(names) else twins[0] if isinstance(chosen["observations"], str) else twins
        )
    taken = set(selected_names(chosen))
    free = [name for name in names if name not in taken]
    for field in ALIASES:
        if field not in chosen and (found := _find(field, free)):
            chosen[field] = found
    return {field: where for field, where in chosen.items() if where}


def select_fields(names: Collection[str], columns: Columns) -> Selection:
    """``find_fields``, for a source that must hold observations and actions."""
    selection = find_fields(names, columns)
    for field in ("observations", "actions"):
        if field not in selection:
            raise ValueError(
                f"{field}: expected them under a usual name, got only {sorted(names)[:40]}. "
                f"Name them with columns={{{field!r}: ...}} in Demonstrations.load (--columns for the demos commands)."
            )
    return selection


def selected_names(selection: Any) -> list[str]:
    """Every name that a selection uses."""
    if isinstance(selection, str):
        return [selection]
    return [
        name for part in (selection.values() if isinstance(selection, dict) else selection) for name in selected_names(part)
    ]


def gather(selection: Selection, read: Callable[[str], Any]) -> dict[str, Any]:
    """Read the selected values, and only those, into arrays by field."""

    def collect(where: Any, field: str) -> Any:
        if isinstance(where, str):
            return as_arrays(read(where), field)
        if isinstance(where, dict):
            return as_arrays({key: collect(part, field) for key, part in where.items()}, field)
        return side_by_side([collect(name, field) for name in where], field)

    return {field: collect(where, field) for field, where in selection.items()}


def side_by_side(parts: list[Any], field: str) -> np.ndarray:
    """Join arrays of equally many rows into one flat vector a row."""
    if not all(isinstance(part, np.ndarray) and part.ndim for part in parts) or len({len(part) for part in parts}) != 1:
        raise ValueError(f"{field}: expected arrays of equal length to join, got shapes {[np.shape(part) for part in parts]}")
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def as_arrays(value: Any, field: str) -> Observations:
    """An array, or a flat dict of arrays, from arrays, tensors, lists, nested dicts or a list with one dict a step."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        if not all(isinstance(step, Mapping) and step.keys() == value[0].keys() for step in value):
            raise ValueError(f"{field}: expected the keys {list(value[0])} at every step, got others")
        value = {key: [step[key] for step in value] for key in value[0]}
    if isinstance(value, Mapping):
        flat = {}
        for key, part in value.items():
            arrays = as_arrays(part, f"{field}[{key!r}]")
            flat.update({f"{key}/{k}": v for k, v in arrays.items()} if isinstance(arrays, dict) else {str(key): arrays})
        return flat
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError as error:
        raise ValueError(f"{field}: expected rows of one shape, got rows of several") from error


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _rank(name: str, field: str) -> int | None:
    aliases = ALIASES[field].split()
    plain = _plain(name)
    forms = (plain, plain.removesuffix("s")) if len(plain) > 2 else (plain,)
    return next((aliases.index(form) for form in forms if form in aliases), None)


def _look_up(wanted: str, names: Collection[str]) -> str:
    matches = [wanted] if wanted in names else [name for name in names if name.lower() == wanted.strip().lower()]
    matches = matches or [name for name in names if name.endswith(f"/{wanted}") and not name.startswith("next")]
    if len(matches) != 1:
        raise ValueError(f"columns: expected one of {sorted(names)[:40]}, got {wanted!r}")
    return matches[0]


def _find(field: str, names: list[str]) -> Any:
    """The best of the whole names (``obs``), numbered columns (``obs_0``) and keyed ones (``obs/goal``, ``obs.goal_0``)."""
    candidates: dict[tuple[bool, int, int], list[tuple[str, str]]] = {}
    for name in names:
        splits = [(0, name, "")]
        if field in VECTOR_FIELDS:
            if numbered := re.fullmatch(r"(.*?)[\W_]*(\d+)\W*", name):
                splits.append((1, numbered[1], numbered[2]))
            splits += [(2, name[: gap.start()], name[gap.end() :]) for gap in re.finditer(r"[/._ \[]", name)]
        for form, stem, rest in splits:
            rank = _rank(stem, field)
            if rank is not None and (form < 2 or _is_part(stem, name, field)):
                # ``obs_x`` may as well be ``obs_mean``, so such names are the last resort.
                loose = form == 2 and name[len(stem)] not in "/."
                candidates.setdefault((loose, rank, form), []).append((name, rest))
                break
    if not candidates:
        return None
    (_, _, form), found = min(candidates.items())
    if form == 0:
        if len(found) > 1:
            raise ValueError(f"{field}: expected one source, got {[name for name, _ in found]}. Choose with columns=.")
        return found[0][0]
    if form == 1:
        return _numbered(field, found)
    return _keyed(field, found)


def _is_part(stem: str, name: str, field: str) -> bool:
    """Whether ``stem_rest`` is a part of the field. ``action_prob`` and ``obs_next_0`` are not."""
    if "/" in name[len(stem) : len(stem) + 1]:
        return True
    return field.endswith("observations") and len(stem) > 1 and (field.startswith("next") or "next" not in name.lower())


def _numbered(field: str, found: list[tuple[str, str]]) -> list[str]:
    found = sorted(found, key=lambda item: int(item[1]))
    numbers = [int(number) for _, number in found]
    if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise ValueError(f"{field}: expected columns numbered without gaps or repeats, got {[name for name, _ in found]}")
    return [name for name, _ in found]


def _keyed(field: str, found: list[tuple[str, str]]) -> Any:
    """``obs/goal`` is a key of a dict; ``obs_x, obs_y`` are columns of a vector, in the source's order."""
    if not all(name.removesuffix(key).endswith(("/", ".")) for name, key in found):
        return [name for name, _ in found]
    keys: dict[str, Any] = {}
    for name, key in found:
        numbered = re.fullmatch(r"(.+)[.\[](\d+)\]?", key)
        keys.setdefault(numbered[1] if numbered else key, []).append((name, numbered[2] if numbered else ""))
    return {key: _numbered(field, parts) if parts[0][1] else parts[0][0] for key, parts in keys.items()}
