"""A watch app that logs in with a passkey, and stays logged in until the watch comes off.

    make passkey

It starts backend.py, replays a recording as the watch, and shows what happens on a page.
"""

import argparse
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import uvicorn
from backend import make_backend
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from bioauth import (
    Authenticator,
    BioAuthError,
    Monitor,
    NotRecognized,
    Passkeys,
    Recording,
    read_recording,
)
from bioauth.internal.synthetic import SyntheticPerson

USER = "Ada"
EXPORT = Path("exports/galaxy_watch/PPG.csv")
# Seconds of that export. The wearer is still at first, and moves from about 740 to 930.
ENROLMENT, WORN = (20, 110), (600, 1020)
OFF_SECONDS = 60
STEP_SECONDS = 5


@dataclass
class Board:
    """What the page shows."""

    source: str
    seconds: int = WORN[1] - WORN[0] + OFF_SECONDS
    steps: list[dict[str, Any]] = field(default_factory=list)
    events: list[str] = field(default_factory=list)
    taken_off: bool = False
    done: bool = False

    def say(self, second: int, text: str) -> None:
        self.events.append(f"{second // 60}:{second % 60:02}  {text}")
        print(self.events[-1], flush=True)


class WatchApp:
    """The part to copy into an app."""

    def __init__(self, passkeys: Passkeys, monitor: Monitor, origin: str) -> None:
        self._passkeys, self._monitor, self._origin = passkeys, monitor, origin
        self._http = httpx.Client(base_url=origin, trust_env=False, timeout=30)

    def register(self) -> None:
        options = self._post("/register/options", {"name": USER})
        made = self._passkeys.create(options, origin=self._origin, key=self._monitor)
        self._post("/register", made)

    def log_in(self) -> None:
        options = self._post("/login/options")
        self._post("/login", self._passkeys.get(options, origin=self._origin, key=self._monitor))

    def account(self) -> dict[str, Any] | None:
        response = self._http.get("/account")
        return None if response.status_code == 401 else response.raise_for_status().json()

    def follow_session(self) -> None:
        """Be logged in exactly while the wearer is verified."""
        verified, logged_in = self._monitor.state.verified, self.account() is not None
        if verified and not logged_in:
            with suppress(NotRecognized):  # The session may end at any moment.
                self.log_in()
        elif logged_in and not verified:
            self._post("/logout")

    def _post(self, path: str, body: object = None) -> Any:
        return self._http.post(path, json=body).raise_for_status().json()


def load_recording(data: Path) -> tuple[Recording, str]:
    if (data / EXPORT).is_file():
        credit = "GalaxyPPG: Park et al., Scientific Data 12:892, 2025"
        return read_recording(data / EXPORT), f"A real Galaxy Watch export ({credit})"
    rate = 25
    samples = SyntheticPerson.numbered(1).samples(WORN[1], rate=rate)
    shaking = np.random.default_rng(0).normal(0, 2, 190 * rate)
    samples[740 * rate : 930 * rate] += np.convolve(shaking, np.hanning(7), "same")
    return Recording(samples, rate), f"A synthetic stand-in, since {data / EXPORT} is absent"


def replay(recording: Recording, board: Board, origin: str, store: str, speed: float) -> None:
    second, began = 0, time.time()
    auth = Authenticator(store, clock=lambda: began + second)
    code = auth.enroll(USER, recording.window(*ENROLMENT)).recovery_code
    board.say(0, "Enrolled from a still minute and a half.")

    with auth.monitor(USER) as monitor:
        app = WatchApp(Passkeys(auth, USER), monitor, origin)
        monitor.unlock(recovery_code=code)  # A phone's keystore would release it for the PIN.
        app.register()
        board.say(0, "The PIN began a session, and a passkey was registered.")

        for start in range(0, board.seconds, STEP_SECONDS):
            time.sleep(STEP_SECONDS / speed)
            second, at = start + STEP_SECONDS, WORN[0] + start
            # The export has no contact sensor, so the script and the page's button stand in.
            on_wrist = at < WORN[1] and not board.taken_off
            chunk = recording.window(at, at + STEP_SECONDS) if on_wrist else []
            state = monitor.push(chunk, on_wrist=on_wrist)
            app.follow_session()
            step = {
                "second": second,
                "samples": _for_drawing(chunk) if on_wrist else [],
                "signal": "off" if not on_wrist else "motion" if state.advice else "still",
                "status": state.status,
                "account": app.account(),
            }
            narrate(board, step)

        try:
            app.log_in()
        except NotRecognized as refusal:
            board.say(second, f"Another login was refused: {refusal.code}.")
    board.done = True


def narrate(board: Board, step: dict[str, Any]) -> None:
    before = board.steps[-1] if board.steps else {"signal": "still", "account": None}
    second, account = step["second"], step["account"]
    if step["signal"] == "off" != before["signal"]:
        board.say(second, "The watch came off.")
    recent = [each["signal"] for each in (*board.steps[-12:], step)]
    if account and recent[1:] == ["motion"] * 12 and recent[0] != "motion":
        board.say(second, "A minute of motion has hidden the pulse. Still logged in.")
    if account and not before["account"]:
        board.say(
            second, f"Logged in with the passkey (user verified: {account['user_verified']})."
        )
    if before["account"] and not account:
        board.say(second, f"Logged out: the monitor says {step['status']}.")
    board.steps.append(step)


def _for_drawing(chunk: Recording) -> list[float]:
    samples = np.concatenate([stretch.samples for stretch in chunk.stretches()])
    return np.nan_to_num(samples - np.nanmean(samples)).round(3).tolist()


def add_page(api: FastAPI, board: Board) -> None:
    @api.get("/demo")
    async def show(after: int = 0) -> Any:
        done = board.done  # Read first, so that no step comes after it.
        return vars(board) | {"steps": board.steps[after:], "done": done}

    @api.post("/demo/take-off")
    async def take_off() -> None:
        board.taken_off = True

    api.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Log in by passkey while a watch is worn.")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help=f"holds {EXPORT}")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    parser.add_argument("--speed", type=float, default=10.0, help="times faster than it was lived")
    arguments = parser.parse_args()
    if not arguments.speed > 0:
        parser.error("--speed must be above 0")
    try:
        listener = socket.create_server(("127.0.0.1", arguments.port))
    except (OSError, OverflowError) as error:
        sys.exit(f"Can't listen on port {arguments.port}: {error}. Pass --port, or PORT= to make.")
    origin = f"http://localhost:{listener.getsockname()[1]}"

    recording, source = load_recording(arguments.data)
    board, api = Board(source), make_backend(origin)
    add_page(api, board)
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning"))
    serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
    serving.start()
    print(f"Open {origin}\n{source}.", flush=True)

    with tempfile.TemporaryDirectory() as store:
        replay(recording, board, origin, store, arguments.speed)
    print("The replay is over. The page and the back end stay up until Ctrl-C.", flush=True)
    serving.join()


if __name__ == "__main__":
    try:
        main()
    except BioAuthError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
