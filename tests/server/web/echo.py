"""The smallest server that the kit can make. Run it with its folder."""

import sys
import time
from pathlib import Path
from typing import Annotated

from bioauth_protocol.errors import StateError
from bioauth_server.web.app import body, create_app
from bioauth_server.web.config import Http, load_config
from bioauth_server.web.logs import log_event
from bioauth_server.web.metrics import Metrics
from bioauth_server.web.serving import Worker, serve

LIMIT = 2 * 2**20


def run(folder):
    def check():
        if (folder / "broken").exists():
            raise StateError(f"{folder} is private")

    http = load_config(Http, folder)
    app = create_app("echo", http, Metrics(), check)

    @app.post("/bytes")
    def count(message: Annotated[bytes, body(LIMIT)]):
        return len(message)

    @app.post("/json")
    def echo(message: dict[str, int]):
        if "bug" in message:
            raise ValueError(message)
        return message

    @app.post("/store")
    def store():
        (folder / "missing" / "file").touch()

    @app.get("/slow")
    def slow():
        log_event("slow")
        time.sleep(1)
        return "finished"

    serve(app, http, folder, Worker("checker", check, 0.05))


if __name__ == "__main__":
    run(Path(sys.argv[1]))
