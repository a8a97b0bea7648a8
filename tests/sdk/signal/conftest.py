import pytest

from bioauth import read_recording


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8", **options):
        path = tmp_path / "pulse.csv"
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return read_recording(path, **options)

    return read
