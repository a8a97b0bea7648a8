"""The flags of every command that takes a recording."""

import os
from argparse import ArgumentParser, Namespace

from bioauth._readers import read_recording
from bioauth._signal.recording import Recording


def add_recording_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--rate", type=float, metavar="HZ", help="the sample rate, if the file doesn't say"
    )
    parser.add_argument(
        "--channel", metavar="NAME", help="the PPG column (default: by name, then by quality)"
    )


def read(path: str | os.PathLike[str], arguments: Namespace) -> Recording:
    return read_recording(path, rate=arguments.rate, channel=arguments.channel)
