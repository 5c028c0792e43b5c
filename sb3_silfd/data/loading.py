"""The one pass that every source takes: read, split, fit."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from sb3_silfd.data.episode import Episode, Recording, concatenated
from sb3_silfd.data.fields import gather
from sb3_silfd.data.fitting import fit, make_uniform
from sb3_silfd.data.names import FLAGS, look_up
from sb3_silfd.data.options import ReadOptions
from sb3_silfd.data.padding import FILLERS, find_filler, without_filler
from sb3_silfd.data.sources import Part, naming, read
from sb3_silfd.data.splitting import split
from sb3_silfd.data.steps import Steps, label, located
from sb3_silfd.data.structure import place_of
from sb3_silfd.utils.observations import join_observations


def load(source: Any, options: ReadOptions) -> Recording:
    """See ``Demonstrations.load``."""
    fitted, all_places, counts = [], [], Counter[object]()
    # Filler rows, key order and wrappers are decided once for a run of like sources, such as a folder with a file an episode.
    for _, group in groupby(_rejoined(read(source, options)), _kind):
        parts, recordings, places = list(group), [], []
        for part in parts:
            recordings.append(_episodes(part, options))
            for episode in recordings[-1].episodes:
                places.append((f"{part.path}: " if part.path else "") + place_of(episode, counts[part.path]))
                counts[part.path] += 1
        recording, places = _without_filler(concatenated(recordings), places, parts[0], options)
        if places:
            fitted.append(fit(recording, places, options))
            all_places += places
    return make_uniform(concatenated(fitted), all_places, options)


def _kind(part: Part) -> tuple[object, ...]:
    data = part.data
    return (data.env_info, data.fields.keys(), data.marks) if isinstance(data, Steps) else (data.env_info, data.notes)


def _without_filler(recording: Recording, places: list[str], first: Part, options: ReadOptions) -> tuple[Recording, list[str]]:
    padding = options.padding
    if padding is None and isinstance(first.data, Steps):
        with naming(first.path):
            padding = find_filler(list(recording.episodes), first.data.marks, options.env_info.max_episode_steps)
    if padding not in FILLERS:
        return recording, places
    episodes = [without_filler(episode, padding) for episode in recording.episodes]
    notes = [*recording.notes, f"padding: {padding!r} filler is removed from each episode"]
    places = [place for place, episode in zip(places, episodes, strict=True) if len(episode)]
    return Recording(list(filter(len, episodes)), recording.env_info, notes), places


def _episodes(part: Part, options: ReadOptions) -> Recording:
    with naming(part.path), located(part.place):
        if isinstance(part.data, Steps):
            return split(part.data, options, part.in_collection, is_file=part.path is not None and not part.place)
        if not options.columns:
            return part.data
        return replace(part.data, episodes=[_with_columns(episode, options) for episode in part.data.episodes])


def _with_columns(episode: Episode, options: ReadOptions) -> Episode:
    """The only names that a finished episode has are the keys of its observations."""
    if options.columns.get("rewards", "") is None:
        episode = replace(episode, rewards=None)
    arrays, wanted = episode.observations, options.columns.get("observations")
    if wanted and isinstance(arrays, dict) and not (isinstance(wanted, dict) and wanted.keys() == arrays.keys()):
        names = {f"observations/{key}": array for key, array in arrays.items()}
        episode = replace(episode, **gather({"observations": look_up(wanted, names)}, names.__getitem__))
    return episode


def _rejoined(parts: list[Part]) -> Iterable[Part]:
    """Join the files or batches of a log that was cut in the middle of episodes."""
    runs: list[list[Part]] = []
    for part in parts:
        if runs and _goes_on(runs[-1][-1].data, part.data):
            runs[-1].append(part)
        else:
            runs.append([part])
    for run in runs:
        if len(run) > 1:
            tables = [part.data for part in run if isinstance(part.data, Steps)]
            with naming(run[0].path):
                fields = {
                    name: join_observations(np.concatenate, [t.fields[name] for t in tables]) for name in tables[0].fields
                }
            path = run[0].path if run[0].path == run[-1].path or not run[0].path else run[0].path.parent
            run[0] = Part(replace(tables[0], fields=fields), path, "", True)
        yield run[0]


def _goes_on(first: Steps | Recording, second: Steps | Recording) -> bool:
    """Whether ``second`` starts within the episode in which ``first`` stops."""
    if not (isinstance(first, Steps) and isinstance(second, Steps)) or first.fields.keys() != second.fields.keys():
        return False
    before, after = first.fields, second.fields
    if "episode" not in before or not all(
        isinstance(value, dict) or value.shape[:1] > (0,) for value in (*before.values(), *after.values())
    ):
        return False
    if label(before, "episode", -1) != label(after, "episode", 0):
        return False
    if "step" in before:
        return bool(after["step"].flat[0] > before["step"].flat[-1])
    # Files that each hold one episode may all give it the same number.
    has_others = any(label(fields, "episode", 0) != label(fields, "episode", -1) for fields in (before, after))
    return has_others and not any(before[name].flat[-1] == 1 for name in FLAGS if name in before)
