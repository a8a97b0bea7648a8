"""`bioauth evaluate`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from bioauth.internal.cli import Outcome, Runner
from bioauth.internal.files import write_atomically, write_json
from bioauth_lab.evaluation import inputs, measure, tables
from bioauth_lab.evaluation.page import report_page
from bioauth_lab.evaluation.protocols import PROTOCOLS


def evaluate(parser: ArgumentParser) -> Runner:
    inputs.add_data_options(parser, PROTOCOLS, required=True)
    inputs.add_model_options(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where report.json and report.html go (default: run/evaluate/NAME)",
    )
    return _run


def _run(arguments: Namespace) -> Outcome:
    name = arguments.dataset
    model = inputs.open_model(arguments.model)
    dataset = inputs.open_dataset(PROTOCOLS[name].dataset, model, arguments)
    out = arguments.out or Path("run", "evaluate", name)
    out.mkdir(parents=True, exist_ok=True)

    evaluation = measure.evaluate(model, name, dataset)
    report = evaluation.report
    write_json(out / "report.json", asdict(report))
    write_atomically(out / "report.html", report_page(evaluation).encode(errors="replace"))

    warnings, footnotes = tables.split_warnings(report)
    loud = inputs.warning_lines(warnings, arguments)
    blocks = [
        "\n".join([f"{name}: {tables.sample_size(report)}", *loud]),
        tables.aligned(tables.separation(report)),
        tables.aligned(tables.at_threshold(report)),
        "\n".join(["Brackets hold 95% intervals.", *(f"* {text}" for text in footnotes)]),
        f"Wrote {out / 'report.html'} and {out / 'report.json'}",
    ]
    return Outcome("\n\n".join(blocks), {**asdict(report), "out": str(out)})
