"""The subcommands that this package adds to `bioauth`."""

from bioauth.internal.cli import Audience, CommandEntry

COMMANDS = {
    "forget": CommandEntry(
        "bioauth_protocol.cli.forget:forget",
        "have a federation forget data, a device or a person",
        Audience.DEVICE,
    ),
    "audit": CommandEntry(
        "bioauth_protocol.cli.audit:audit",
        "recheck a federation's log, with no secret",
        Audience.OPERATOR,
        "audit",
    ),
}
