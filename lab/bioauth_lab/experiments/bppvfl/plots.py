"""The paper's Figures 2 to 4, from our measurements, with its own figures marked."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from bioauth_lab.evaluation.charts import BLUE, GREY, INK, ORANGE, SKY, add_legend, new_chart
from bioauth_lab.experiments.bppvfl.methods import METHODS
from bioauth_lab.experiments.bppvfl.published import VERIFICATION_KILOBYTES, ByMethod
from bioauth_lab.speed.proof import ProofCost

Curves = Mapping[str, Mapping[float, Sequence[float]]]
"""By method, and then by place on the axis: a value for each seed."""

_COLOURS = {"fedavg": GREY, "nbafl": ORANGE, "local-noise": SKY, "bioauth": BLUE, "bppvfl": BLUE}
_COLOURS |= {"mean-cosine": INK, "mean-softmax": INK, "fedavg-momentum": GREY, "bioauth-k10": BLUE}
_DASHES = {"mean-cosine": ":", "mean-softmax": "--", "fedavg-momentum": "--", "bioauth-k10": "--"}


def curves_plot(curves: Curves, across: str, up: str, published: ByMethod) -> Figure:
    """A line is the mean over seeds, and its band is their range."""
    figure, axes = new_chart(across, up)
    figure.set_figwidth(7.5)  # room for the legend
    for name, curve in curves.items():
        places, values = list(curve), np.array(list(curve.values()))
        colour, dashes = _COLOURS[name], _DASHES.get(name, "-")
        axes.plot(places, values.mean(axis=1), dashes, color=colour, label=METHODS[name].label)
        axes.fill_between(places, values.min(1), values.max(1), color=colour, alpha=0.2, lw=0)
        axes.set_xticks(places if len(places) < 10 else [places[0], *places[4::5]])
    for name, points in published.items():
        axes.plot(list(points), list(points.values()), "o", color=_COLOURS[name], mfc="white")
    if published:
        axes.plot([], [], "o", color=INK, mfc="white", label="The paper's own (its metric)")
    add_legend(figure)
    return figure


def bytes_plot(costs: Mapping[int, ProofCost]) -> Figure:
    figure, axes = new_chart("Parameters", "Sent for verification (KB)")
    axes.set(xscale="log", yscale="log")
    for (name, bounds), colour in zip(
        VERIFICATION_KILOBYTES.items(), (ORANGE, GREY, INK), strict=True
    ):
        axes.axhspan(*bounds, color=colour, alpha=0.6, label=f"{name} (paper)")
    proofs = [cost.verification_bytes / 1024 for cost in costs.values()]
    receipts = [cost.receipt_bytes / 1024 for cost in costs.values()]
    axes.plot(list(costs), proofs, "o-", color=BLUE, label="Commitment, signature")
    axes.plot(list(costs), receipts, "o-", color=SKY, label="Our whole receipt")
    add_legend(figure)
    return figure


def time_plot(costs: Mapping[int, ProofCost]) -> Figure:
    figure, axes = new_chart("Parameters", "Processor time (ms)")
    axes.set(xscale="log", yscale="log")
    device = [1000 * cost.device_seconds for cost in costs.values()]
    edge = [1000 * cost.edge_seconds for cost in costs.values()]
    axes.plot(list(costs), device, "o-", color=BLUE, label="Device: commit and sign")
    axes.plot(list(costs), edge, "o-", color=ORANGE, label="Edge server: check a receipt")
    add_legend(figure)
    return figure
