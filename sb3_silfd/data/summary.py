"""The printed summary of demonstrations."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from sb3_silfd.utils.observations import named_arrays

if TYPE_CHECKING:
    from sb3_silfd.demonstrations import Demonstrations

MAX_NOTES = 8


def summarize(demos: Demonstrations) -> str:
    """Counts, returns, endings, array layouts and the notes made while reading."""
    title = f"Demonstrations: {len(demos)} episode{'s' * (len(demos) != 1)}, {demos.n_steps} steps"
    if not demos:
        return title
    endings = Counter(episode.ending for episode in demos)
    inferred = sum(episode.ending_inferred for episode in demos)
    rows = [
        ("env", demos.env_info.id),
        ("returns", _spread(demos.returns) if demos.has_rewards else _missing_rewards(demos)),
        ("lengths", _spread(demos.lengths)),
        ("endings", ", ".join(f"{endings[ending]} {ending}" for ending in ("terminated", "truncated", "cut off"))),
    ]
    arrays = {**named_arrays(demos[0].observations), "actions": demos[0].actions, "action_masks": demos[0].action_masks}
    rows += [(name, f"{array.dtype} {array.shape[1:]}") for name, array in arrays.items() if isinstance(array, np.ndarray)]
    for note in demos.notes[:MAX_NOTES]:
        label, _, text = note.partition(": ")
        rows.append((label, text) if label in ("source", "layout", "columns") else ("note", note))
    if len(demos.notes) > MAX_NOTES:
        rows.append(("note", f"{len(demos.notes) - MAX_NOTES} more in .notes"))
    if inferred:
        limit = demos.env_info.max_episode_steps
        basis = f"the time limit of {limit} steps" if limit else "their lengths, as no time limit is known"
        rows.append(("note", f"the source does not say how {inferred} of the episodes ended: inferred from {basis}"))
    return "\n".join([title, *(f"  {name + ':':<13} {printable(text)}" for name, text in rows if text)])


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


def _missing_rewards(demos: Demonstrations) -> str:
    return f"no rewards in {sum(episode.rewards is None for episode in demos)} of {len(demos)} episodes"


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return text if text.isprintable() else ascii(text)
