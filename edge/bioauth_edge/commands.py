"""The subcommands that this package adds to `bioauth`."""

from bioauth.internal.cli import Audience, CommandEntry

COMMANDS = {
    "join": CommandEntry(
        "bioauth_edge.cli:join", "join a federation with an invite", Audience.DEVICE, "device"
    ),
    "add-data": CommandEntry(
        "bioauth_edge.cli:add_data", "keep a recording for training", Audience.DEVICE, "device"
    ),
    "list-data": CommandEntry(
        "bioauth_edge.cli:list_data", "list a wearer's training data", Audience.DEVICE, "device"
    ),
    "drop-data": CommandEntry(
        "bioauth_edge.cli:drop_data", "erase a wearer's training data", Audience.DEVICE, "device"
    ),
    "train": CommandEntry(
        "bioauth_edge.cli:train", "take part in the federation's round", Audience.DEVICE, "device"
    ),
    "sync": CommandEntry(
        "bioauth_edge.cli:sync",
        "verify missed rounds and install the model",
        Audience.DEVICE,
        "device",
    ),
    "login": CommandEntry(
        "bioauth_edge.cli:login", "sign an edge server's login challenge", Audience.DEVICE, "device"
    ),
    "forget --store": CommandEntry("bioauth_edge.cli:forget", "", None, "device"),
}
