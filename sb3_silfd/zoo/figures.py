"""Pictures of results. They are plain matplotlib figures, made without pyplot and so without a display."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_silfd.zoo.algorithms import describe
from sb3_silfd.zoo.scores import final_rows, interval

#: The results' column and the axis label for each choice of x
CURVE_AXES = {"steps": ("timesteps", "Environment steps"), "seconds": ("seconds", "Seconds of training")}
FINAL_AXES = {"n_useless": "Useless demonstrations", "n_good": "Good demonstrations", "demos": "Demo set"}
MAX_PANELS = 64
_DEMO_LINES = {"demo_mean": ("Demos: mean", (0, (5, 3))), "demo_best": ("Demos: best", ":")}


def _plain(text: str) -> str:
    """Keep a user's label from being read as mathematics, or hidden for its leading underscore."""
    return " " * text.startswith("_") + textwrap.fill(text, 50).replace("$", r"\$")


def _styles(finals: pd.DataFrame) -> dict[str, dict[str, Any]]:
    colors = [*map(colormaps["tab10"], range(10)), "navy", "gold"]
    return {
        method: {
            "color": colors[number % len(colors)],
            "linestyle": ("-", "-.", "--")[number // len(colors) % 3],
            "label": _plain(method),
            "zorder": 2 + 1 / (2 + number),  # the first method on top
        }
        for number, method in enumerate(finals["method"].unique())
    }


def _panels(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    if len(titles) > MAX_PANELS:
        raise ValueError(f"That makes {len(titles)} panels, and a picture holds {MAX_PANELS}: choose some with --only")
    n_rows = math.ceil(len(titles) / 3)
    n_columns = math.ceil(len(titles) / n_rows)
    figure = Figure(figsize=(5 * n_columns + 2.2, 3.8 * n_rows), layout="constrained")
    panels = [figure.add_subplot(n_rows, n_columns, number + 1) for number in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=_plain(title), xlabel=x_label, ylabel=y_label)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels


def _add_legend(figure: Figure, title: str) -> None:
    entries = {str(line.get_label()): line for panel in figure.axes for line in panel.lines}
    labels = sorted((label for label in entries if not label.startswith("_")), key=lambda label: label.startswith("Demos: "))
    figure.legend(
        [entries[label] for label in labels],
        labels,
        loc="outside right upper",
        frameon=False,
        title=title,
        title_fontsize="small",
    )


def _band(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and its 95% interval, cut to the seeds' range: that of three seeds can reach far beyond any possible return."""
    mean, half = interval(returns)
    return mean, np.maximum(mean - half, returns.min(axis=0)), np.minimum(mean + half, returns.max(axis=0))


def _finished(results: pd.DataFrame) -> pd.DataFrame:
    finals = final_rows(results)
    return finals[finals["status"] == "finished"]


def _draw_curve(panel: Axes, curves: list[pd.DataFrame], column: str, style: dict[str, Any]) -> None:
    # Seeds are evaluated at different moments. One that has finished keeps its final return.
    grid = np.unique(np.concatenate([curve[column] for curve in curves]))
    grid = grid[grid >= max(curve[column].min() for curve in curves)]
    mean, low, high = _band(np.array([np.interp(grid, curve[column], curve["return"]) for curve in curves]))
    panel.fill_between(grid, low, high, color=style["color"], alpha=0.13, linewidth=0)
    panel.plot(grid, mean, marker="o", markevery=[-1], markersize=4, **style)


def plot_curves(results: pd.DataFrame, x: str = "steps") -> Figure:
    """
    Mean evaluation return with its 95% band, and the demonstrations' returns: a panel for each env and demo set.

    :param results: From ``read_results``
    :param x: ``"steps"`` or ``"seconds"``. Offline methods take no steps, so against steps they are horizontal lines.
    """
    column, x_label = CURVE_AXES[x]
    finals = _finished(results)
    styles, curves = _styles(finals), dict(iter(results.sort_values(column).groupby("key")))
    cases = [
        (env, demos)
        for env, of_env in finals.groupby("env", sort=False)
        for demos in [name for name in of_env["demos"].unique() if name] or [""]
    ]
    figure, panels = _panels([", ".join(filter(None, map(str, case))) for case in cases], x_label, "Return")
    for panel, (env, demos) in zip(panels, cases, strict=True):
        shown = finals[(finals["env"] == env) & finals["demos"].isin([demos, ""])]
        for method, runs in shown.groupby("method", sort=False):
            style = styles[str(method)]
            has_curve = any(len(curves[key]) > 1 for key in runs["key"])
            if not has_curve or (x == "steps" and describe(runs["algo"].iloc[0]).offline):
                mean, low, high = map(float, _band(runs["return"].to_numpy()))
                panel.axhline(mean, linewidth=1.2, **style)
                panel.axhspan(low, high, color=style["color"], alpha=0.07, linewidth=0)
            else:
                _draw_curve(panel, [curves[key] for key in runs["key"]], column, style)
        of_set = shown[shown["demos"] == demos]
        for column, (label, dashes) in _DEMO_LINES.items():
            for value in of_set[column].dropna().unique():
                panel.axhline(value, color="black", linestyle=dashes, linewidth=1, label=label, zorder=3)
        panel.set_xlim(left=0)
        if x == "steps":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    _add_legend(figure, "Mean and 95% interval,\ncut to the seeds' range")
    return figure


def plot_final(results: pd.DataFrame, x: str = "n_useless") -> Figure:
    """
    Final return against a property of the demo set: a line through the means, and a cross for each seed.

    :param results: From ``read_results``
    :param x: ``"n_useless"``, ``"n_good"``, or ``"demos"`` for the sets by name. Methods without a set are lines.
    """
    finals = _finished(results)
    styles = _styles(finals)
    placed = finals[(finals["demos"] != "") & finals[x].notna()]
    if placed.empty:
        raise ValueError(f"No run in these results has a demo set with {'a name' if x == 'demos' else x}")
    if x != "demos" and (placed.groupby(["env", x])["demos"].nunique() > 1).any():
        raise ValueError(f"Different demo sets have the same {x}: use --x demos, or choose some with --only")
    figure, panels = _panels(list(placed["env"].unique()), FINAL_AXES[x], "Final return")
    for panel, (env, runs) in zip(panels, placed.groupby("env", sort=False), strict=True):
        positions, ticks = pd.factorize(runs[x]) if x == "demos" else (runs[x], np.unique(runs[x]))
        if x == "demos":
            panel.set_xticks(range(len(ticks)), [_plain(name) for name in ticks])
        else:
            panel.set_xticks(ticks)
        runs = runs.assign(position=positions)
        # Methods often end on the same return: set them side by side so that each can be seen
        shift = 0.005 * (np.ptp(runs["position"]) or 1)
        methods = runs.groupby("method", sort=False)
        for number, (method, of_method) in enumerate(methods):
            style, offset = styles[str(method)], shift * (number - (len(methods) - 1) / 2)
            means = of_method.groupby("position")["return"].mean()
            panel.plot(means.index + offset, means, marker="o", markersize=4, **style)
            panel.scatter(
                of_method["position"] + offset, of_method["return"], marker="x", s=22, color=style["color"], alpha=0.6
            )
        unplaced = finals[(finals["env"] == env) & (finals["demos"] == "")]
        for method, of_method in unplaced.groupby("method", sort=False):
            panel.axhline(of_method["return"].mean(), linewidth=1.2, **styles[str(method)])
    _add_legend(figure, "Means; a cross is one seed")
    return figure
