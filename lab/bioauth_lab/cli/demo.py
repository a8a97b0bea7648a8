"""`bioauth demo`."""

import secrets
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioauth import Authenticator, BioAuthError, Recording, verify_signature
from bioauth.internal.cli import Outcome, Runner
from bioauth.internal.progress import note
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_lab.cli.simulate import summary
from bioauth_lab.datasets import load_dataset
from bioauth_lab.simulation import run
from bioauth_lab.simulation.settings import SimulationSettings
from bioauth_models.export import MODEL_NAME
from bioauth_protocol.audit import audit_folder

_RATE = 64.0
_WEARER, _STRANGER = 100, 101
_PEOPLE = 12
_SETTINGS = SimulationSettings(task="fleet", rounds=3, edges=2, epsilon=2.0)
_CHEATED_ROUND = 2

Checks = dict[str, tuple[str, bool]]
"""By name: what should happen, and whether it did."""


def demo(parser: ArgumentParser) -> Runner:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/demo"),
        metavar="DIR",
        help="for the model and the log; replaces an earlier demo (default: build/demo)",
    )
    return _run


def _run(arguments: Namespace) -> Outcome:
    out: Path = arguments.out
    note("Enrolling a synthetic wearer")
    checks = _authenticate()

    note(f"Training over two edge servers, one of which cheats in round {_CHEATED_ROUND}")
    everyone = load_dataset("synthetic", None)
    dataset = everyone.of(everyone.people[:_PEOPLE])
    report = run.simulate(dataset, _SETTINGS, out, cheat_in_round=_CHEATED_ROUND)
    rounds = report["history"][1:]
    dropped = {each["round"]: each["dropped"] for each in rounds if each["dropped"]}
    checks |= {
        "trained": (
            f"{len(rounds)} encrypted rounds over two edge servers are verified by every device",
            all(each["devices"] for each in rounds),
        ),
        "tampering_caught": (
            "A tampered sum, with one update counted twice, is caught and dropped",
            dropped == {_CHEATED_ROUND: ["bad_opening"]},
        ),
        "audited": ("The log passes an audit, with no secret", audit_folder(out).fault is None),
        "exported": (
            f"The exported ONNX model, {out / MODEL_NAME}, loads in the SDK and enrols a wearer",
            _enrols(out / MODEL_NAME),
        ),
    }
    lines = [f"{'ok    ' if held else 'FAILED'} {claim}" for claim, held in checks.values()]
    lines += [
        "",
        *summary(report),
        "",
        "These people are synthetic, so the error rates say nothing of real ones.",
        f"Next: bioauth audit {out}",
    ]
    results = {name: held for name, (_, held) in checks.items()}
    data = {"synthetic": True, "checks": results, "report": report}
    return Outcome("\n".join(lines), data, ok=all(results.values()))


def _authenticate() -> Checks:
    wearer, challenge = _recording(_WEARER, 70), secrets.token_bytes(32)
    with tempfile.TemporaryDirectory(prefix="bioauth-") as store:
        auth = Authenticator(store)
        public_key = auth.enroll("wearer", wearer.window(0, 60)).public_key
        probe = wearer.window(60, 70)
        accepted = bool(auth.verify("wearer", probe))
        rejected = not auth.verify("wearer", _recording(_STRANGER, 10))
        try:
            verify_signature(public_key, challenge, auth.sign("wearer", probe, challenge))
            signed = True
        except BioAuthError:
            signed = False
    return {
        "wearer_accepted": ("A wearer enrols from 60 s, and is accepted from 10 s more", accepted),
        "stranger_rejected": ("A stranger is rejected", rejected),
        "signed": ("The wearer's pulse unlocks a key, and its signature verifies", signed),
    }


def _enrols(model: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix="bioauth-") as store:
        try:
            Authenticator(store, model=model).enroll("wearer", _recording(_WEARER, 60))
        except BioAuthError:
            return False
    return True


def _recording(person: int, seconds: float) -> Recording:
    return Recording(SyntheticPerson.numbered(person).samples(seconds, rate=_RATE), rate=_RATE)
