"""The systemd unit and the compose file keep the servers apart."""

import re
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
KINDS = ("central", "edge", "helper")


def test_systemd_runs_each_kind_as_its_own_user_with_a_private_folder():
    unit = (ROOT / "server/bioauth@.service").read_text()
    settings = dict(re.findall(r"^(\w+)=(.*)$", unit, re.MULTILINE))
    declared = re.findall(r"^u (\S+)", (ROOT / "server/bioauth.sysusers").read_text(), re.MULTILINE)
    users = {settings["User"].replace("%i", kind) for kind in KINDS}
    assert users == set(declared)
    assert len(users) == len(KINDS)
    assert "Group" not in settings
    assert (settings["StateDirectory"], settings["StateDirectoryMode"]) == ("bioauth/%i", "0700")


def test_compose_gives_each_server_its_own_user_and_volume():
    services = yaml.safe_load((ROOT / "server/compose.yaml").read_text())["services"]
    always_on = {name: each for name, each in services.items() if "profiles" not in each}
    assert tuple(always_on) == KINDS
    assert len({each["user"] for each in always_on.values()} - {"0:0"}) == len(KINDS)
    for kind, service in always_on.items():
        assert service["volumes"] == [f"{kind}:/state"]
        assert f"/{kind} {service['user'].partition(':')[0]}" in services["init"]["command"][0]


def test_the_image_copies_every_package_of_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    compose = (ROOT / "server/compose.yaml").read_text()
    for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        assert f"COPY {Path(package).parts[0]} " in compose
