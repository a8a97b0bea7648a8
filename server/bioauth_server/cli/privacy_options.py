"""The privacy flags that `bioauth init` and `bioauth plan` share."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields, replace

from bioauth_protocol.records import PRIVACY_UNITS
from bioauth_server.central.config import Privacy
from bioauth_server.web.config import check_ranges


def add_privacy_options(parser: ArgumentParser) -> None:
    usual = Privacy()
    options = {
        "--epsilon": (float, "E", f"a recording's budget (default: {usual.epsilon:g})"),
        "--rounds": (int, "R", f"how many rounds that budget lasts (default: {usual.rounds})"),
        "--delta": (float, "D", f"the δ that goes with ε (default: {usual.delta:g})"),
        "--min-cohort": (int, "K", f"the fewest updates in a sum (default: {usual.min_cohort})"),
        "--sampling-rate": (float, "Q", "the share of beats in each round (default: 1)"),
    }
    for flag, (kind, metavar, meaning) in options.items():
        parser.add_argument(flag, type=kind, metavar=metavar, help=meaning)
    parser.add_argument(
        "--privacy-unit", dest="unit", choices=PRIVACY_UNITS, help="what ε protects (default: beat)"
    )


def privacy_from(arguments: Namespace, base: Privacy) -> Privacy:
    given = {each.name: getattr(arguments, each.name, None) for each in fields(Privacy)}
    privacy = replace(base, **{name: value for name, value in given.items() if value is not None})
    check_ranges(privacy)
    return privacy
