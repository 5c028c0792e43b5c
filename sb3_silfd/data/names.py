"""Finds the fields of a demonstration among a source's own names."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

# Names are compared in lower case, without separators or a plural s. Earlier ones win.
ALIASES = {
    "observations": "observation obs ob state s o",
    "next_observations": "nextobservation nextobs nextob nextstate newobs newstate obsnext observationnext statenext",
    "actions": "action act ac a",
    "rewards": "reward rew r",
    "action_masks": "actionmask infosactionmask infoactionmask",
    "terminated": "terminated termination isterminal term",
    "truncated": "truncated truncation timeout timedout timelimittruncated timelimitreached trunc",
    # An episode's end, of either kind. Data from before gym 0.26 has only this, often under the name "terminal".
    "done": "done islast episodeend episodeterminal endofepisode episodeover isend gameover terminal",
    "not_done": "notdone",
    "discount": "discount mask",
    "episode_starts": "episodestart isfirst",
    "step_type": "steptype",
    "lengths": "episodelength eplength trajlength trajectorylength pathlength length",
    "episode": "episode episodeid episodeindex episodeidx episodenumber episodenum episodeno ep epid epsid "
    "trajectory trajectoryid traj trajid",
    "step": "step stepid stepindex stepidx stepnumber timestep t frameindex",
    "env": "env envid envindex envidx",
    "group": "group",
}
VECTOR_FIELDS = ("observations", "next_observations", "actions", "action_masks")
FLAGS = ("terminated", "truncated", "done")
LABELS = ("episode", "env", "group")
#: Their names have other meanings too, so they count only where their values bear them out.
HINTS = ("discount", "step_type", "lengths")

# What may stand around the name of a reward or flag: ``next.reward``, ``is_truncated``, ``dones_float``
_QUALIFIED = {
    "rewards": re.compile(r"^(?:next|infos?|env|step|immediate|extrinsic)*(.*?)t?$"),
    **dict.fromkeys(FLAGS, re.compile(r"^(?:next|infos?|env|episode|ep|is|was)*(.*?)(?:flag|float)?$")),
}
# A name with one of these words is not passed over while the fields that it may stand for are missing.
_TELLING_WORDS = {
    ("rewards",): {"reward", "rew"},
    ("done", "terminated", "not_done"): {"done", "terminal", "terminated"},
    ("truncated", "done", "not_done"): {"truncated", "timeout"},
}
_OTHER_QUANTITIES = {"cum", "cumulative", "sum", "mean", "avg", "prev", "go", "obs", "observation", "state", "scale", "type"}

Names = str | Sequence[str]
Columns = Mapping[str, Names | Mapping[str, Names] | None]
#: Where each field is: under one name, in a list of columns to put side by side, or in a dict of these
Selection = dict[str, Any]


def natural_order(name: object) -> list[Any]:
    """A sort key under which ``demo_2`` comes before ``demo_10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def plain(name: str) -> str:
    """A name as it is compared."""
    return re.sub(r"[\W_]", "", name.lower())


def by_field(columns: Columns) -> Columns:
    """The caller's ``columns`` under the fields' own names: ``action`` becomes ``actions``."""
    if not isinstance(columns, Mapping):
        raise ValueError(f"columns: expected a dict such as {{'actions': 'push'}}, got {columns!r}")
    chosen = {}
    for given, value in columns.items():
        if (meaning := _meaning(given)) is None:
            raise ValueError(f"columns: expected fields among {', '.join(ALIASES)}, got {given!r}")
        chosen[meaning[0]] = value
    return chosen


def fields_among(names: Collection[str], columns: Columns) -> set[str]:
    """The fields that some of the names may stand for. Unlike ``select_fields``, this objects to nothing."""
    named = {field for field, where in columns.items() if all(_matches(name, names) for name in selected_names(where))}
    return named | _candidates(tuple(names)).keys()


def select_fields(names: Collection[str], columns: Columns, ordered: bool = True) -> Selection:
    """
    Find observations, actions and whatever other fields there are.

    :param names: The names that the source has
    :param columns: The caller's choices, which win over the usual names. None says that a field is not there.
    :param ordered: The order of the names means something, as in a table
    """
    chosen = {field: look_up(where, names) for field, where in columns.items()}
    if chosen.get("observations") and "next_observations" not in chosen:
        # The usual next observations would have other parts than the chosen ones, so only their twins will do.
        for prefix in ("next_", "next/", "next."):
            if all(prefix + name in names for name in selected_names(chosen["observations"])):
                chosen["next_observations"] = look_up(chosen["observations"], names, prefix)
        chosen.setdefault("next_observations", None)
    taken = set(selected_names(chosen))
    free = tuple(name for name in names if name not in taken)
    chosen = {**{field: _best(field, free, ordered) for field in _candidates(free) if field not in chosen}, **chosen}
    # Beside another mark of episode ends, "terminal" says which of them were terminations.
    if chosen.get("done") and "terminated" not in chosen:
        others = [name for name in free if plain(name) in ("terminal", "terminals") and name != chosen["done"]]
        chosen["terminated"] = others[0] if others else None
    for field in ("observations", "actions"):
        if not chosen.get(field):
            raise ValueError(f"{field}: expected them under a usual name, got only {sorted(names)[:40]}. {how_to_name(field)}")
    for family, words in _TELLING_WORDS.items():
        if not any(chosen.get(field) or field in columns for field in family):
            _refuse_unread(family[0], words, set(free).difference(selected_names(chosen)))
    return {field: chosen[field] for field in ALIASES if chosen.get(field)}


def how_to_name(field: str, value: str = "...") -> str:
    """The advice that ends a refusal."""
    return f"Pass columns={{{field!r}: {value}}} to Demonstrations.load (--columns on the command line)."


def selected_names(selection: Any) -> list[str]:
    """Every name that a selection uses."""
    if isinstance(selection, Mapping | list | tuple):
        parts = selection.values() if isinstance(selection, Mapping) else selection
        return [name for part in parts for name in selected_names(part)]
    return [] if selection is None else [str(selection)]


def look_up(where: Any, names: Collection[str], prefix: str = "") -> Any:
    """What the caller asked for, in the source's spelling."""
    if where is None:
        return None
    if isinstance(where, Mapping):
        return {key: look_up(part, names, prefix) for key, part in where.items()}
    if not isinstance(where, str | int):
        return [look_up(name, names, prefix) for name in where]
    matches = _matches(prefix + str(where), names)
    if len(matches) == 1:
        return matches[0]
    if parts := {name.removeprefix(f"{where}/"): name for name in names if name.startswith(f"{where}/")}:
        return parts
    raise ValueError(f"columns: expected one of {sorted(names)[:40]}, got {where!r}")


def _matches(wanted: str, names: Collection[str]) -> list[str]:
    if wanted in names:
        return [wanted]
    matches = [name for name in names if name.lower() == wanted.strip().lower()]
    return matches or [name for name in names if name.endswith((f"/{wanted}", f".{wanted}")) and not name.startswith("next")]


def _rank(name: str, field: str) -> int | None:
    aliases = ALIASES[field].split()
    forms = (name, name.removesuffix("s")) if len(name) > 2 else (name,)
    return next((aliases.index(form) for form in forms if form in aliases), None)


def _meaning(name: str) -> tuple[str, int] | None:
    """The field that a whole name stands for, and its rank among that field's names."""
    for field in ALIASES:
        if (rank := _rank(plain(name), field)) is not None:
            return field, rank
    bare = plain(re.sub(r"[(\[]\D*[)\]]$", "", name))  # A unit: "Reward (USD)"
    for field, pattern in _QUALIFIED.items():
        stem = pattern.sub(r"\1", bare)
        if (
            len(stem) > 3
            and stem != "term"
            and (rank := _rank("isterminal" if bare.endswith("isterminal") else stem, field)) is not None
        ):
            # LeRobot and TorchRL keep what a step led to under "next"; a plain "done" there is the step before's.
            return field, rank + (-100 if name.startswith(("next.", "next/")) else 100)
    return None


@lru_cache(maxsize=64)
def _candidates(names: tuple[str, ...]) -> dict[str, dict[tuple[bool, int, int], list[tuple[str, str]]]]:
    """For each field, its whole names (``obs``), numbered columns (``obs_0``) and keyed ones (``obs/goal``), by merit."""
    found: dict[str, dict[tuple[bool, int, int], list[tuple[str, str]]]] = {}
    for name in names:
        if meaning := _meaning(name):
            found.setdefault(meaning[0], {}).setdefault((False, meaning[1], 0), []).append((name, ""))
            continue
        splits = [(2, name[: gap.start()], name[gap.end() :]) for gap in re.finditer(r"[/._ \[]", name)]
        if numbered := re.fullmatch(r"(.*?)[\W_]*(\d+)\W*", name):
            splits.insert(0, (1, numbered[1], numbered[2]))
        for field in VECTOR_FIELDS:
            for form, stem, rest in splits:
                rank = _rank(plain(stem), field)
                if rank is not None and (form == 1 or _is_part(stem, name, field)):
                    # ``obs_x`` may as well be ``obs_mean``, so such names are the last resort.
                    loose = form == 2 and name[len(stem)] not in "/."
                    found.setdefault(field, {}).setdefault((loose, rank, form), []).append((name, rest))
                    break
    return found


def _is_part(stem: str, name: str, field: str) -> bool:
    """Whether ``stem_rest`` is a part of the field. ``action_prob`` and ``obs_next_0`` are not."""
    if name[len(stem)] == "/":
        return True
    return field.endswith("observations") and len(stem) > 1 and (field.startswith("next") or "next" not in name.lower())


def _best(field: str, names: tuple[str, ...], ordered: bool) -> Any:
    candidates = _candidates(names)[field]
    (loose, rank, form), found = min(candidates.items())
    if form == 0:
        if len(found) > 1 and field not in HINTS:
            raise ValueError(f"{field}: expected one source, got {[name for name, _ in found]}. {how_to_name(field)}")
        return found[0][0]
    if form == 1 and (False, rank, 2) in candidates:
        found = found + candidates[False, rank, 2]  # The keys of a dict, of which some are numbers
    elif form == 1:
        return _numbered(field, found)
    if loose and ordered:
        return [name for name, _ in found]
    keys: dict[str, list[tuple[str, str]]] = {}
    for name, key in found:
        numbered = re.fullmatch(r"(.+)[.\[](\d+)\]?", key)
        keys.setdefault(numbered[1] if numbered else key, []).append((name, numbered[2] if numbered else ""))
    return {key: _numbered(field, parts) if parts[0][1] else parts[0][0] for key, parts in keys.items()}


def _numbered(field: str, found: list[tuple[str, str]]) -> Any:
    found = sorted(found, key=lambda item: int(item[1]))
    numbers = [int(number) for _, number in found]
    if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise ValueError(f"{field}: expected columns numbered without gaps or repeats, got {[name for name, _ in found]}")
    is_dict = all(name.endswith(f"/{number}") for name, number in found) and field.endswith("observations")
    return {number: name for name, number in found} if is_dict else [name for name, _ in found]


def _refuse_unread(field: str, telling: set[str], names: set[str]) -> None:
    for name in sorted(names):
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
        words |= {word.removesuffix("s") for word in words}
        if words & telling and not words & _OTHER_QUANTITIES and not (field == "rewards" and words & {"episode", "ep"}):
            raise ValueError(
                f"{field}: found none under a usual name, but {name!r} may hold them. "
                + how_to_name(field, f"{name!r}, or None to do without")
            )
