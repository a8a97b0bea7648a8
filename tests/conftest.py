import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Two test processes share the cores, so libraries' own thread pools would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings beside the checkout. CI must have it."""
    if not SHARED.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the real recordings in {SHARED}")
        pytest.skip("needs the real recordings in ../shared")
    return SHARED
