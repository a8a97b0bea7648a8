"""`bioauth` with only what the extra `member` installs. It notes its peak memory as it exits."""

import re
import sys
from pathlib import Path

ABSENT = "torch opacus onnx scipy matplotlib fastapi pydantic sqlalchemy pandas bioauth_server.web"
sys.modules.update(dict.fromkeys(ABSENT.split()))

from bioauth._cli.main import main  # noqa: E402

status = main(sys.argv[1:])
peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
print(f"peak memory: {int(peak) * 1024 / 1e6:.0f} MB", file=sys.stderr)
sys.exit(status)
