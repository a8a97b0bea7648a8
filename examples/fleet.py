"""A fleet on one machine, as an operator runs it: from nothing to a released model and a login.

    python examples/fleet.py --data ../shared/data

The four servers are processes of their own. The other commands run in this one, which saves
loading torch for each. Without BIDMC, the people are synthetic.
"""

import argparse
import io
import itertools
import json
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from bioauth import Recording
from bioauth.internal.cli import main as command_line
from bioauth.internal.progress import note, track
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_lab.datasets import load_dataset

USER, AUDIENCE = "me", "shop"
EDGES = 2
ENROLLED_AT, TRAINED_UNTIL, SECONDS = 60, 360, 480
PROBE_STARTS, PROBE_SECONDS = (360, 400, 440), 10
PATIENCE_SECONDS = 300
BAD_INPUT, INTERRUPTED = 2, 130
HTTP = httpx.Client(trust_env=False)


class Failed(Exception):
    """A command that exited with 2."""


def bioauth(*words: object, show: bool = True) -> Any:
    """A command's result, whether it says yes or no."""
    command = [str(word) for word in words]
    if show:
        shown = ["INVITE" if word.startswith("bioauth1_") else word for word in command]
        note(f"  $ bioauth {shlex.join(shown)}")
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        try:
            code = command_line([*command, "--json"])
        except SystemExit:  # argparse refused a flag
            raise Failed(errors.getvalue()) from None
    if code == INTERRUPTED:
        raise KeyboardInterrupt
    result = json.loads(output.getvalue())
    if code == BAD_INPUT:
        raise Failed(result["message"])
    return result


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if condition():
                return
        time.sleep(0.25)
    sys.exit(f"Gave up waiting for {what}. Pass --out to keep the servers' logs.")


def status(server: dict[str, str]) -> Any:
    return HTTP.get(f"{server['url']}/v1/status").json()


@contextmanager
def serving(kind: str, server: dict[str, str]) -> Iterator[None]:
    note(f"  $ bioauth serve {kind} {server['folder']} &")
    log = Path(server["folder"]).with_suffix(".log")
    with log.open("w") as output:
        command = [sys.executable, "-m", "bioauth", "serve", kind, server["folder"]]
        process = subprocess.Popen(command, stdout=output, stderr=output)  # noqa: S603
    try:
        wait_for(kind, lambda: process.poll() is not None or '"listening"' in log.read_text())
        if process.poll() is not None:
            sys.exit(f"{log.read_text()}Try another --port.")
        yield
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


def load_people(data: Path, count: int) -> tuple[str, list[Recording]]:
    if any(data.rglob("bidmc*[0-9].hea")):
        recordings = load_dataset("bidmc", data).training().recordings()
        return "BIDMC", [own[0] for own in recordings.values()][:count]
    note(f"No BIDMC in {data}, so these people are synthetic, and their figures mean little.")
    people = map(SyntheticPerson.numbered, range(count))
    return "synthetic", [Recording(person.samples(SECONDS), rate=64.0) for person in people]


def saved(recording: Recording, path: Path) -> Path:
    runs = recording.stretches()
    times = np.concatenate(
        [run.start + np.arange(len(run.samples)) / recording.rate for run in runs]
    )
    table = np.column_stack([times, np.concatenate([run.samples for run in runs])])
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, table, fmt="%.6f", delimiter=",", header="time,ppg", comments="")
    return path


@dataclass
class Wearer:
    """The first minute enrols, the next five train, and the rest unlocks the key."""

    folder: Path
    show: bool
    unlocks: Counter[str] = field(default_factory=Counter)

    def run(self, *words: object) -> Any:
        return bioauth(*words, "--store", self.folder / "store", show=self.show)

    def enroll(self, recording: Recording) -> bool:
        for number, start in enumerate(PROBE_STARTS):
            saved(recording.window(start, start + PROBE_SECONDS), self.folder / f"now-{number}.csv")
        minute = saved(recording.window(0, ENROLLED_AT), self.folder / "minute.csv")
        later = saved(recording.window(ENROLLED_AT, TRAINED_UNTIL), self.folder / "later.csv")
        with suppress(Failed):
            (self.folder / "code").write_text(self.run("enroll", USER, minute)["recovery_code"])
            return "id" in self.run("add-data", USER, later)
        return False

    def unlocking(self, *words: object, options: tuple[object, ...] = ()) -> Any:
        """Try the pulse, as an app would, and fall back to the recovery code."""
        for number in range(len(PROBE_STARTS)):
            with suppress(Failed):  # if the signal isn't to blame, the last try will say what is
                result = self.run(*words, USER, self.folder / f"now-{number}.csv", *options)
                if result.get("accepted") is not False:
                    self.unlocks["pulse"] += 1
                    return result
        self.unlocks["recovery code"] += 1
        return self.run(*words, USER, "--recovery-code-file", self.folder / "code", *options)


def enroll(people: list[Recording], count: int) -> list[Wearer]:
    """Takes people from the list until `count` are enrolled."""
    wearers: list[Wearer] = []
    for number in itertools.count(1):
        if len(wearers) == count:
            break
        if len(people) <= 2:
            sys.exit("Too few people are left to judge the model. Lower --devices.")
        wearer = Wearer(Path(f"device-{number}"), show=not wearers)
        if wearer.enroll(people.pop(0)):
            wearers.append(wearer)
        else:
            note(f"  Person {number} is left out: their pulse is too poor, or too changeable.")
    return wearers


def join(wearers: list[Wearer], cohort: int) -> None:
    invites = bioauth("invite", "fleet", "--count", len(wearers))["invites"]
    for wearer, invite in zip(track(wearers, "  Joining"), invites, strict=True):
        wearer.unlocking("join", invite["token"], options=("--min-cohort", cohort))


def train(wearers: list[Wearer], fleet: Any, number: int) -> None:
    """The central server opens each round by itself, and closes it once everyone is in."""
    wait_for("a round", lambda: all(status(edge)["round"] == number for edge in fleet["edges"]))
    for wearer in track(wearers, f"  Round {number}"):
        wearer.unlocking("train")
    wait_for("the round's result", lambda: status(fleet["central"])["rounds_closed"] == number)
    now = status(fleet["central"])
    devices, epsilon = now["rounds"][0]["devices"], now["privacy"]["epsilon"]
    note(f"  Round {number}: {devices} updates verified, cohort ε = {epsilon:.2f} so far")


def promote(judges: list[Recording], rounds: int, tolerance: float) -> Any:
    """The noise is real, so a candidate can be worse. An earlier round's may not be."""
    for number, recording in enumerate(judges):
        saved(recording, Path("validation", f"person-{number}", "pulse.csv"))
    for number in range(rounds, 0, -1):
        options = ("--data", "validation", "--tolerance", tolerance, "--round", number)
        verdict = bioauth("promote", "fleet", *options)
        before, after = verdict["released"], verdict["candidate"]
        note(
            f"  EER {before['eer']:.1%} → {after['eer']:.1%}, true accepts "
            f"{before['true_accepts']:.1%} → {after['true_accepts']:.1%}: "
            + ("released" if verdict["promoted"] else "refused")
        )
        if verdict["promoted"]:
            if after["eer"] > before["eer"] or after["true_accepts"] < before["true_accepts"]:
                note("  It is worse than before, though by less than the tolerance.")
            break
    return verdict


def log_in(wearer: Wearer, edge: str) -> Any:
    """What an app's back end does."""
    ask = {"audience": AUDIENCE}
    ask["challenge"] = HTTP.post(f"{edge}/v1/login/challenges", json=ask).json()["challenge"]
    options = ("--audience", AUDIENCE, "--challenge", ask["challenge"])
    proof = wearer.unlocking("login", options=options)
    return HTTP.post(f"{edge}/v1/login/verify", json={**ask, "proof": proof}).json()


def operate(options: argparse.Namespace, servers: ExitStack) -> bool:
    source, people = load_people(options.data, options.devices + options.judges)
    cohort = options.devices // EDGES
    note("1. Found a federation, and start its servers")
    fleet = bioauth(
        *("init", "fleet", "--edges", EDGES, "--helpers", 1, "--port", options.port),
        *("--init", "without-bidmc"),
        *("--min-cohort", cohort, "--devices", options.devices, "--rounds", options.rounds),
    )
    servers.enter_context(serving("central", fleet["central"]))
    for edge in fleet["edges"]:
        servers.enter_context(serving("edge", edge))
    servers.enter_context(serving("helper", fleet["helpers"][0]))
    note(f"  The status page is at {fleet['central']['url']}/")

    note(f"2. Enrol {options.devices} {source} wearers, and join. The first one's commands:")
    wearers = enroll(people, options.devices)
    wait_for("the edge servers", lambda: all(status(edge)["records"] for edge in fleet["edges"]))
    join(wearers, cohort)
    note("3. Train")
    for number in range(1, options.rounds + 1):
        train(wearers, fleet, number)
    note(f"4. Judge the candidate on {len(people)} other people, and release it")
    promoted = promote(people, options.rounds, options.tolerance)["promoted"]

    note("5. Verify and install it on each device, audit the log, and log in")
    records = status(fleet["central"])["records"]
    wait_for("the log", lambda: all(status(edge)["records"] >= records for edge in fleet["edges"]))
    installed = sum(wearer.run("sync", USER)["installed"] for wearer in wearers)
    bioauth("fetch-log", "fleet", "copy")
    audit = bioauth("audit", "copy")
    logins = [log_in(wearer, fleet["edges"][0]["url"]) for wearer in wearers]
    accepted = sum("device" in login for login in logins)
    unlocks = sum((wearer.unlocks for wearer in wearers), Counter[str]())

    print(f"Audit: {'passed' if audit['passed'] else audit['message']}")
    print(f"New model: {f'on {installed} devices' if promoted else 'none was good enough'}")
    print(f"Logins: {accepted} of {len(wearers)} accepted")
    print(f"Unlocks: {unlocks['pulse']} by pulse, {unlocks['recovery code']} by recovery code")
    return bool(audit["passed"] and installed == accepted == len(wearers))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, default=Path("../shared/data"), help="a folder with BIDMC in it")
    add("--out", type=Path, help="keep everything in this new folder")
    add("--devices", type=int, default=20, help="(default: 20)")
    add("--judges", type=int, default=10, help="other people, to validate on (default: 10)")
    add("--rounds", type=int, default=5, help="they share ε = 2 (default: 5)")
    add("--tolerance", type=float, default=0.05, help="as for 'bioauth promote' (default: 0.05)")
    add("--port", type=int, default=8470, help="it uses the next three too (default: 8470)")
    options = parser.parse_args()
    options.data = options.data.resolve()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists. Choose a new folder.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    with ExitStack() as stack:
        folder = options.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(chdir(folder))
        try:
            return 0 if operate(options, stack) else 1
        except KeyboardInterrupt:
            return INTERRUPTED
        except Failed as failure:
            note(f"error: {failure}")
            return BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
