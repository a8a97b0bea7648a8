"""FedUR against retraining, at each level of a roster and for a fleet's device."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from bioauth.internal.progress import note, track
from bioauth_lab.evaluation.charts import BLUE, ORANGE, PERCENT, add_legend, new_chart
from bioauth_lab.evaluation.tables import aligned
from bioauth_lab.experiments.embedded import embedded_people
from bioauth_lab.experiments.experiment import Findings, Setup
from bioauth_lab.experiments.unlearning.comparison import compare
from bioauth_lab.experiments.unlearning.fleet import fleet_case
from bioauth_lab.experiments.unlearning.roster import LEVELS, roster_case

SETTINGS = (*LEVELS, "fleet")
SEEDS = 3
WORKING_MARKER = 0.8
_COLUMNS = {
    "accuracy": ".1%",
    "own_accuracy": ".1%",
    "marker": ".1%",
    "membership_auc": ".2f",
    "seconds": ".3f",
    "storage_bytes": ",.0f",
}

Means = dict[tuple[str, str], dict[str, float]]


def run(setup: Setup) -> Findings:
    people, findings = embedded_people(setup, least=5), Findings()
    seeds = range(setup.seed, setup.seed + SEEDS)
    for setting, seed in track([(s, n) for s in SETTINGS for n in seeds], "Unlearning"):
        if setting == "fleet":
            note(f"Training two fleets for seed {seed}.")
            case = fleet_case(setup, people, seed)
        else:
            case = roster_case(setup.network, people, setting, seed)
        for method, metrics in compare(case):
            findings.add(setting, method, metrics, seed=seed)
    means = _means(findings)
    findings.summary = _summary(means)
    findings.plots = {f"unlearning-{setting}": _plot(means, setting) for setting in SETTINGS}
    return findings


def _means(findings: Findings) -> Means:
    values: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in findings.results:
        values[result.setting, result.method][result.metric].append(result.value)
    return {
        key: {metric: float(np.mean(each)) for metric, each in metrics.items()}
        for key, metrics in values.items()
    }


def _summary(means: Means) -> str:
    rows = [
        [*key, *(format(row[name], form) if name in row else "" for name, form in _COLUMNS.items())]
        for key, row in means.items()
    ]
    lines = [
        aligned([["setting", "method", *_COLUMNS], *rows]),
        "",
        f"Means of {SEEDS} seeds. The rosters are trained without noise, so that the marker takes.",
    ]
    for setting in SETTINGS:
        if (before := means[setting, "none"]["marker"]) < WORKING_MARKER:
            lines.append(
                f"{setting}: the marker worked only {before:.0%} of the time before unlearning, "
                "so it shows nothing here."
            )
    return "\n".join(lines)


def _plot(means: Means, setting: str) -> Figure:
    figure, axes = new_chart(f"Setting: {setting}", "")
    rows = {method: row for (each, method), row in means.items() if each == setting}
    places = np.arange(len(rows))
    bars = (("accuracy", "Remaining accuracy", BLUE, -0.2), ("marker", "Marker works", ORANGE, 0.2))
    for metric, label, colour, shift in bars:
        values = [row[metric] for row in rows.values()]
        drawn = axes.barh(places + shift, values, 0.4, color=colour, label=label)
        axes.bar_label(drawn, fmt="{:.1%}", fontsize=8, padding=2)
    axes.set_yticks(places, list(rows))
    axes.set_xlim(0, 1.15)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PERCENT)
    add_legend(figure)
    return figure
