"""The printed summary of demonstrations."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sb3_silfd.data.episode import Recording
from sb3_silfd.utils.observations import n_rows, named_arrays

MAX_NOTES = 8


def summarize(recording: Recording) -> str:
    """Counts, returns, endings, array layouts and the notes made while reading."""
    episodes, notes = recording.episodes, recording.notes
    lengths = np.array([len(episode) for episode in episodes], int)
    title = f"Demonstrations: {len(episodes)} episode{'s' * (len(episodes) != 1)}, {lengths.sum()} steps"
    if not episodes:
        return title
    returns = np.array([np.sum(episode.rewards, dtype=np.float64) for episode in episodes if episode.rewards is not None])
    unrewarded = len(episodes) - len(returns)
    endings, groups = Counter(episode.ending for episode in episodes), Counter(episode.group for episode in episodes)
    rows = [
        ("env", recording.env_info.id),
        ("returns", f"no rewards in {unrewarded} of {len(episodes)} episodes" if unrewarded else _spread(returns)),
        ("lengths", _spread(lengths)),
        ("endings", ", ".join(f"{endings[ending]} {ending}" for ending in ("terminated", "truncated", "cut off"))),
        ("groups", _some([f"{group} ({count})" for group, count in groups.items() if group is not None])),
    ]
    first = episodes[0]
    arrays = {**named_arrays(first.observations), "actions": first.actions, "action_masks": first.action_masks}
    rows += [(name, f"{array.dtype} {array.shape[1:]}") for name, array in arrays.items() if isinstance(array, np.ndarray)]
    for note in notes[:MAX_NOTES]:
        label, _, text = note.partition(": ")
        rows.append((label, text) if label in ("source", "layout", "columns", "padding") else ("note", note))
    if len(notes) > MAX_NOTES:
        rows.append(("note", f"{len(notes) - MAX_NOTES} more in .notes"))
    if inferred := sum(episode.ending_inferred for episode in episodes):
        limit = recording.env_info.max_episode_steps
        basis = f"the time limit of {limit} steps" if limit else "their lengths, as no time limit is known"
        rows.append(("note", f"the source does not say how {inferred} of the episodes ended: inferred from {basis}"))
    named = [(str(index if episode.id is None else episode.id), episode) for index, episode in enumerate(episodes)]
    if broken := list(dict.fromkeys(name for name, episode in named if episode.fragment)):
        rows.append(("fragments", f"of episode {_some(broken)}"))
    lacking = [name for name, episode in named if n_rows(episode.observations) == len(episode)]
    if 0 < len(lacking) < len(episodes):
        rows.append(("note", f"unlike the others, episode {_some(lacking)} has no final observation"))
    return "\n".join([title, *(f"  {name + ':':<13} {printable(text)}" for name, text in rows if text)])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def histogram(values: np.ndarray, n_bins: int = 10, width: int = 40) -> str:
    """A text histogram, one line a bin."""
    if np.isclose(values.min(), values.max()):
        return f"  {values[0]:>10.6g} | {'#' * min(width, len(values))} {len(values)}"
    counts, edges = np.histogram(values, bins=min(n_bins, len(values)))
    bars = np.ceil(counts * min(1.0, width / counts.max())).astype(int)
    return "\n".join(
        f"  {low:>10.5g} to {high:>10.5g} | {'#' * bar:<{bars.max()}} {count}"
        for low, high, bar, count in zip(edges, edges[1:], bars, counts, strict=False)
    )


def _spread(values: np.ndarray) -> str:
    return f"mean {values.mean():.7g}, min {values.min():.7g}, max {values.max():.7g}"


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return text if text.isprintable() else ascii(text)
