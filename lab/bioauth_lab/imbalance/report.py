"""Means over seeds, as tables and plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bioauth_lab.evaluation.charts import BLUE, GREY, INK
from bioauth_lab.evaluation.tables import aligned
from bioauth_lab.experiments.experiment import Findings


def by_method(findings: Findings, setting: str, metric: str) -> dict[str, list[float]]:
    """Each method's value at each seed."""
    values: dict[str, list[float]] = {}
    for result in findings.results:
        if (result.setting, result.metric) == (setting, metric):
            values.setdefault(result.method, []).append(result.value)
    return values


def table(findings: Findings, title: str, columns: dict[str, tuple[str, str]]) -> str:
    """`columns` gives each heading a setting and a metric."""
    cells = [by_method(findings, *column) for column in columns.values()]
    methods = dict.fromkeys(method for column in cells for method in column)
    rows = [
        [method, *(f"{np.mean(each[method]):.4f}" if method in each else "–" for each in cells)]
        for method in methods
    ]
    return f"{title}\n{aligned([['Method', *columns], *rows])}"


def dot_plot(findings: Findings, panels: Sequence[tuple[str, str]]) -> Figure:
    """A panel for each setting and metric: a dot for each seed, and a line at fedavg's mean."""
    across = min(len(panels), 4)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(3.3 * across, 3.2 * down), layout="constrained")
    for place, (setting, metric) in enumerate(panels, start=1):
        axes = figure.add_subplot(down, across, place, title=setting, xlabel=metric)
        values = by_method(findings, setting, metric)
        for row, seeds in enumerate(values.values()):
            axes.plot(seeds, [row] * len(seeds), "o", color=BLUE, alpha=0.5, markersize=5)
            axes.plot(np.mean(seeds), row, "|", color=INK, markersize=14)
        if "fedavg" in values:
            axes.axvline(float(np.mean(values["fedavg"])), color=GREY, linewidth=1)
        axes.set_yticks(range(len(values)), list(values))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    return figure
