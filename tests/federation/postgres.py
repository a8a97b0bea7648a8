"""A throwaway PostgreSQL server that listens only on a socket in its own folder."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def postgres():
    """Yields a function that makes an empty database and returns its URL."""
    psycopg = pytest.importorskip("psycopg")
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    initdb = shutil.which("initdb", path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if initdb is None:
        pytest.skip("needs PostgreSQL's initdb")
    user = "nobody" if os.geteuid() == 0 else None  # it won't run as root
    numbers = itertools.count()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *words]
            subprocess.run(command, check=True, capture_output=True, user=user, cwd=folder)

        def new_url():
            name = f"db{next(numbers)}"
            with psycopg.connect(
                host=folder, user="test", dbname="postgres", autocommit=True
            ) as db:
                db.execute(f"CREATE DATABASE {name}")
            return f"postgresql+psycopg://test@/{name}?host={folder}"

        run("initdb", "--auth=trust", "--username=test", "--no-sync", "--locale=C", "-E", "UTF8")
        run("pg_ctl", "-l", f"{folder}/log", "-o", f"-k {folder} -h ''", "--wait", "start")
        try:
            yield new_url
        finally:
            run("pg_ctl", "--mode=immediate", "stop")
