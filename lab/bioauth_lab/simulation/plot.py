"""A run's progress: error and privacy spent, round by round."""

from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from bioauth_lab.evaluation import charts


def progress_plot(history: Sequence[dict[str, Any]], title: str) -> bytes:
    figure, axes = charts.new_chart("Round", "Equal error rate")
    scored = [point for point in history if "eer" in point]
    rounds, errors = [point["round"] for point in scored], [point["eer"] for point in scored]
    axes.plot(rounds, errors, "o-", color=charts.BLUE, label="Equal error rate", clip_on=False)
    axes.set_ylim(0, 1.15 * max(*errors, 0.01))
    axes.set_title(title, fontsize=10)
    axes.yaxis.set_major_formatter(charts.PERCENT)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    privacy = axes.twinx()
    spent = [point["epsilon"] for point in history]
    privacy.plot(range(len(history)), spent, "--", color=charts.ORANGE, label="ε spent")
    privacy.set(ylabel="ε for the cohort", ylim=(0, 1.15 * spent[-1] or 1))
    privacy.spines["top"].set_visible(False)
    charts.add_legend(figure)
    return charts.rendered(figure, "png")
