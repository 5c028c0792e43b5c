"""The picture of ``model.demo_report()``."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

if TYPE_CHECKING:
    from sb3_silfd.sil.report import DemoReport

_COLORS = ("tab:blue", "tab:orange", "tab:green", "tab:red", "tab:purple", "tab:brown", "tab:pink", "tab:olive")
_OTHERS, _AGENT = "0.5", "0.9"


def plot_demo_report(report: DemoReport) -> Figure:
    """Three panels: each demonstration's share of the imitation, those shares over time, and when each was outgrown."""
    order = np.argsort(-report.total_shares, kind="stable")
    named = [episode for episode in order[: len(_COLORS)] if report.total_shares[episode] > 0]
    others = order[len(named) :]
    colors = np.full(len(order), _OTHERS, dtype=object)
    colors[named] = _COLORS[: len(named)]
    back_to_front, end = order[::-1], max(report.timesteps[-1], 1)

    figure = Figure(figsize=(15, 4), layout="constrained")
    totals, history, outgrown = figure.subplots(1, 3, width_ratios=[1, 1.4, 1])

    totals.scatter(report.returns[back_to_front], report.total_shares[back_to_front], c=list(colors[back_to_front]), zorder=2)
    totals.set(
        title="Which demonstrations were imitated", xlabel="Demonstration's return", ylabel="Share of all imitated steps"
    )

    ids = report.ids or range(len(order))
    bands = [(f"Episode {ids[episode]}, return {report.returns[episode]:.4g}", report.shares[:, episode]) for episode in named]
    band_colors = list(colors[named])
    if len(others):
        label = f"{len(others)} other demos: {report.total_shares[others].sum():.0%} in all"
        bands.append((label, report.shares[:, others].sum(axis=1)))
        band_colors.append(_OTHERS)
    # A period with no imitation stays blank. So does one with no demo in it, which the shares cannot tell from that.
    used = report.shares.sum(axis=1)
    bands.append(("The agent's own episodes", np.where(used > 0, 1 - used, 0)))
    labels, shares = zip(*bands, strict=True)
    heights = np.array(shares)[:, [0, *range(len(report.timesteps))]]
    history.stackplot([0, *report.timesteps], heights, labels=labels, colors=[*band_colors, _AGENT], step="pre", linewidth=0)
    history.set(
        title="When they were imitated (blank: none was)",
        xlabel="Timesteps",
        ylabel="Share of imitated steps",
        xlim=(0, end),
        ylim=(0, 1),
    )

    never = np.isnan(report.outgrown_at)
    moments = np.where(never, 1.12 * end, report.outgrown_at)
    outgrown.scatter(moments[back_to_front], report.returns[back_to_front], c=list(colors[back_to_front]), zorder=2)
    outgrown.axvspan(1.03 * end, 1.21 * end, color="oldlace", linewidth=0)
    outgrown.text(
        1.12 * end, 0.5, "not yet", transform=outgrown.get_xaxis_transform(), rotation=90, ha="center", color=_OTHERS
    )
    outgrown.set(
        title="When the agent outgrew them",
        xlabel="Timesteps",
        ylabel="Demonstration's return",
        xlim=(-0.04 * end, 1.21 * end),
    )
    outgrown.set_xticks([tick for tick in outgrown.get_xticks() if 0 <= tick <= end])

    for panel in (totals, history):
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    for panel in (history, outgrown):
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in (totals, history, outgrown):
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
