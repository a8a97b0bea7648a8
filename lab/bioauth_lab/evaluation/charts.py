"""One look for every chart. Figures are made without pyplot, so no display is needed."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

BLUE, SKY, ORANGE, GREY, INK = "#0072b2", "#56b4e9", "#d55e00", "#8a8f98", "#1c2128"
PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.3g}%")


def new_chart(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.4, 3.9), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e8eb")
    return figure, axes


def add_legend(figure: Figure) -> None:
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)


def rendered(figure: Figure, kind: str) -> bytes:
    """The figure as "svg" or "png"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=150)
    return buffer.getvalue()
