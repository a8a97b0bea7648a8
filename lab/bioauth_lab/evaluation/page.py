"""The report as one HTML file, which has no script and fetches nothing."""

import base64
from html import escape
from importlib.resources import files

from matplotlib.figure import Figure

from bioauth.internal.scoring.resampling import RESAMPLES
from bioauth.internal.scoring.trials import ENROLLMENT_SECONDS, MAX_PROBES, PROBE_SECONDS
from bioauth_lab.evaluation import plots, tables
from bioauth_lab.evaluation.charts import rendered
from bioauth_lab.evaluation.measure import Evaluation, Report
from bioauth_lab.evaluation.recovery import BINDINGS

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def report_page(evaluation: Evaluation) -> str:
    report = evaluation.report
    title = escape(f"bioauth on {report.dataset}")
    warnings, footnotes = tables.split_warnings(report)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<h1>{title}</h1>
<p class="quiet">{tables.sample_size(report)}. Model <code>{report.model_digest[:12]}</code>.
Brackets hold 95% intervals.</p>
{_paragraphs(warnings, "warning")}
<h2>Error rates</h2>
<div class="pair wide-first">
<div>{_table(tables.separation(report))}</div>
<div>{_table(tables.at_threshold(report))}</div>
</div>
{_paragraphs([f"* {text}" for text in footnotes] + _refusals(report), "quiet")}
<div class="pair">
{_figure(plots.det_curves(evaluation), "DET curves. Lower and further left is better.")}
{_figure(plots.score_distributions(evaluation), "The scores of wearers and of strangers.")}
</div>
<h2>Probe length</h2>
<div class="pair">
{_figure(plots.error_by_probe_length(report), "Error against the length of a probe.")}
<div>{_table(tables.probe_lengths(report))}</div>
</div>
<h2>The spread between people</h2>
<div class="pair">
{_figure(plots.errors_by_person(report), "Each person's errors, by key recovery.")}
<p class="quiet">A mean hides the people for whom it seldom works. The worst tenth is ranked
separately for each kind of error. False accepts are those against a person's or a group's keys.
Groups by sex and age appear where the data has them; with few people in each, read their
intervals before their differences.</p>
</div>
{_table(tables.groups(report))}
<details><summary>Every person</summary>{_table(tables.people(report))}</details>
<h2>Method</h2>
{_method(report)}
</body>
</html>
"""


def _method(report: Report) -> str:
    return f"""<p>Each person enrols on the first {ENROLLMENT_SECONDS:g} s of a recording. Probes
are consecutive windows of {PROBE_SECONDS:g} s, at most {MAX_PROBES} a recording, from
{escape(report.probes_from)}. Every probe is tried against every enrolled person.</p>
<p>Rates at the threshold count the trials that recover the enrolled key, over {BINDINGS}
enrolments of each person. Refused windows are left out of the error rates, but count against the
probes that sign. The baseline is the distance between mean beats, on the same trials.</p>
<p>Intervals come from {RESAMPLES:,} resamples of the people, on both sides of impostor pairs.
A rate has none when every resample agreed, as when no error was seen: that doesn't make it
certain. Impostors here only wear the sensor. Nothing measures a replayed or forged signal.</p>"""


def _refusals(report: Report) -> list[str]:
    reasons = ", ".join(f"{count} {code}" for code, count in report.refusal_reasons.items())
    return [f"Refused windows, by cause: {reasons}."] if reasons else []


def _paragraphs(texts: list[str], kind: str) -> str:
    return "\n".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts)


def _table(table: tables.Table) -> str:
    heading, *rows = [[escape(cell) for cell in row] for row in table]
    head = "".join(f'<th scope="col">{cell}</th>' for cell in heading)
    body = "\n".join(
        f'<tr><th scope="row">{label}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for label, *cells in rows
    )
    return (
        f'<div class="scrolls"><table><thead><tr>{head}</tr></thead>\n'
        f"<tbody>{body}</tbody></table></div>"
    )


def _figure(figure: Figure, caption: str) -> str:
    data = base64.b64encode(rendered(figure, "svg")).decode()
    return (
        f'<figure><img src="data:image/svg+xml;base64,{data}" alt="{escape(caption)}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )
