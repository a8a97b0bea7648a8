"""`bioauth export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioauth._cli.command import Outcome, Runner
from bioauth._files import write_atomically
from bioauth_lab.evaluation.inputs import open_model

EXPORT_NAME = "bioauth.onnx"


def export(parser: ArgumentParser) -> Runner:
    parser.add_argument(
        "--model", help="a folder that pretrain or simulate wrote (default: shipped)"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    return _run


def _run(arguments: Namespace) -> Outcome:
    model = open_model(arguments.model)
    path = arguments.out / EXPORT_NAME
    write_atomically(path, model.data)
    data = {"model": str(path), "bytes": len(model.data), "threshold": model.threshold}
    return Outcome(f"Wrote {path}, with threshold {model.threshold:.4f}", data)
