"""A name finds one thing."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("bioauth", "protocol", "models", "edge", "server", "lab")


def sources(*folders):
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    return "".join(path.read_text(encoding="utf-8") for path in paths)


def test_no_two_classes_share_a_name():
    names = Counter(re.findall(r"^class (\w+)", sources(*FOLDERS), re.MULTILINE))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_the_sdk_names_no_package_above_it():
    assert re.findall(rf"bioauth_(?:{'|'.join(FOLDERS)})\b", sources("bioauth")) == []
