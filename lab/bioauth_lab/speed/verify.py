"""A whole verification, beside NeuroKit2's signal processing alone."""

import time
import warnings
from dataclasses import replace

from bioauth import Authenticator, Recording
from bioauth._errors import MissingExtra
from bioauth_lab.speed.measuring import Figure, Measured, beside, best_seconds, in_seconds
from bioauth_lab.speed.wearer import RATE, USER, enrolled_wearer

try:
    import neurokit2
except ModuleNotFoundError:
    neurokit2 = None


def measure(seconds: float) -> Measured:
    missing = str(MissingExtra("NeuroKit2, the baseline,", "bench"))
    figure = Figure(
        "verify_speedup", "Verify 10 s: times faster than NeuroKit2", None, missing, at_least=2
    )
    with enrolled_wearer() as (store, probe), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NeuroKit2's own, which would repeat on every call
        authenticator = Authenticator(store)
        rivals = {"verify": lambda: authenticator.verify(USER, Recording(probe, rate=RATE))}
        if neurokit2:
            rivals["ppg_process"] = lambda: neurokit2.ppg_process(probe, sampling_rate=RATE)
        # By the wall clock, so that waiting for the lockout's two writes to reach the disk counts.
        times = best_seconds(rivals, seconds, time.perf_counter)
    if neurokit2:
        ours, theirs = times.values()
        figure = replace(figure, value=theirs / ours, detail=beside(ours, theirs))
    return Measured([figure], in_seconds(times))
