"""The read-only status page. It has no script and no form, and loads nothing from elsewhere."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from pathlib import Path

from bioauth_protocol.wire import digest
from bioauth_server.central.status import EdgeSummary, FederationStatus

SILENT_SECONDS = 120
_ROUNDS_SHOWN = 12
_STYLE = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(digest(_STYLE.encode())).decode()
HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
}


class _Markup(str):
    """Whatever isn't one of these is escaped."""


def render(status: FederationStatus, now: float) -> str:
    parts = [
        _tag("h1", "bioauth federation"),
        _quiet(f"{status.task} task, {status.strategy}. As of {_time(now)}; reloads every 30 s."),
        _tag("p", _headline(status), 'id="now"'),
        _figures(status),
        _quiet(
            f"ε is for one {status.privacy.unit} that was in every sum so far, at δ = "
            f"{status.privacy.delta:g}. A device retires its data when its own budget is spent."
        ),
        _releases(status),
        _edges(status),
        _rounds(status),
        _refusals(status),
        _tag("h2", "Log"),
        _quiet(f"Federation {status.federation}"),
        _quiet(f"Last of {status.records:,} records {status.last_record}"),
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>bioauth status</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="refresh" content="30"><link rel="icon" href="data:,">'
        f"<style>{_STYLE}</style><main>{''.join(parts)}</main></html>"
    )


def _headline(status: FederationStatus) -> str:
    if current := status.open_round:
        state = "closing" if current.closing else f"open until {_time(current.deadline)}"
        return f"Round {current.round} is {state}. Updates so far: {current.updates:,}."
    return f"No round is open. Waiting for {status.waiting_for or 'the next to be signed'}."


def _figures(status: FederationStatus) -> _Markup:
    figures = {
        "Devices": f"{status.devices:,}",
        "Rounds counted": f"{status.rounds_counted:,} of {status.rounds_closed:,}",
        "Release in use": str(status.release),
        "Least cohort": str(status.privacy.min_cohort),
        "Cohort ε": f"{status.privacy.epsilon:.2f}",
        "Local ε": f"{status.privacy.local_epsilon:.2f}",
    }
    cards = [_tag("div", [_tag("dt", name), _tag("dd", value)]) for name, value in figures.items()]
    return _tag("dl", cards)


def _releases(status: FederationStatus) -> _Markup:
    rows = [
        (
            f"{each.release} (in use)" if each.release == status.release else each.release,
            each.round,
            f"{each.quality.eer:.1%}",
            f"{each.quality.true_accepts:.1%}",
            f"{100 * each.quality.far:g}%",
            each.quality.people
            if each.quality.supported
            else _bad(f"{each.quality.people}, too few"),
        )
        for each in status.releases
    ]
    columns = ("Release", "Round", "Equal error rate", "True accepts", "At false accepts", "People")
    return _section("releases", "Released models, on the operator's validation data", columns, rows)


def _edges(status: FederationStatus) -> _Markup:
    rows = [
        (edge.name, edge.url, _heard(edge), edge.updates, _or(edge.cohorts, "not yet"))
        for edge in status.edges
    ]
    columns = ("Name", "Address", "Last report", "Updates this round", "Cohorts delivered")
    return _section("edges", "Edge servers", columns, rows)


def _heard(edge: EdgeSummary) -> str:
    seconds = edge.seconds_since_report
    if seconds is None:
        return _bad("none yet")
    return _bad(f"{seconds // 60:,} min ago") if seconds > SILENT_SECONDS else f"{seconds} s ago"


def _refusals(status: FederationStatus) -> _Markup:
    sources = [("central server, since it started", status.refusals)]
    sources += [("cohorts dropped from rounds", status.dropped_cohorts)]
    sources += [(edge.name, edge.refusals) for edge in status.edges]
    rows = [(code, where, count) for where, counts in sources for code, count in counts.items()]
    rows.sort(key=lambda row: -row[2])
    return _section("refusals", "Refusals by cause", ("Cause", "Where", "Count"), rows)


def _rounds(status: FederationStatus) -> _Markup:
    most = max(status.devices, 1, *(each.devices for each in status.rounds))
    rows = [
        (
            each.round,
            [_tag("progress", "", f'value="{each.devices}" max="{most}"'), f"{each.devices:,}"],
            _bad(", ".join(each.dropped)) if each.dropped else "none",
            each.state[:12] if each.devices else "unchanged",
        )
        for each in status.rounds[:_ROUNDS_SHOWN]
    ]
    columns = ("Round", "Updates verified", "Cohorts dropped", "Model state")
    return _section("rounds", "Latest rounds", columns, rows)


def _section(
    name: str, title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]
) -> _Markup:
    head = _tag("thead", _tag("tr", [_tag("th", column, 'scope="col"') for column in columns]))
    body = _tag("tbody", [_tag("tr", [_tag("td", cell) for cell in row]) for row in rows])
    table = _tag("div", _tag("table", [head, body]), 'class="scrolls"')
    return _tag("section", [_tag("h2", title), table if rows else _quiet("None.")], f'id="{name}"')


def _tag(name: str, content: object, attributes: str = "") -> _Markup:
    parts = content if isinstance(content, list) else [content]
    inner = "".join(part if isinstance(part, _Markup) else escape(str(part)) for part in parts)
    return _Markup(f"<{f'{name} {attributes}'.strip()}>{inner}</{name}>")


def _quiet(text: str) -> _Markup:
    return _tag("p", text, 'class="quiet"')


def _bad(text: str) -> _Markup:
    return _tag("span", text, 'class="bad"')


def _or(value: object, absent: str) -> object:
    return absent if value is None else value


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
