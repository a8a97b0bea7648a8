"""An enrolled synthetic wearer, for the benchmarks of the SDK."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bioauth import Authenticator, BioAuthError, Recording
from bioauth.internal.arrays import Floats
from bioauth.internal.synthetic import SyntheticPerson

USER = "wearer"
RATE = 125
_PROBE_SECONDS = 10


@contextmanager
def enrolled_wearer() -> Iterator[tuple[Path, Floats]]:
    """A store on disk, and 10 s that it accepts: a refusal would skip part of the work."""
    for number in range(10):
        samples = SyntheticPerson.numbered(number).samples(60 + _PROBE_SECONDS, rate=RATE)
        enrollment, probe = samples[: 60 * RATE], samples[60 * RATE :]
        with tempfile.TemporaryDirectory(prefix="bioauth-") as folder:
            store = Path(folder, "store")
            authenticator = Authenticator(store)
            authenticator.enroll(USER, Recording(enrollment, rate=RATE))
            if authenticator.verify(USER, Recording(probe, rate=RATE)):
                yield store, probe
                return
    raise BioAuthError("The shipped model accepts no synthetic wearer. Reinstall bioauth.")
