"""`unpack KEPT ROOT` makes a fresh sandbox from a kept one. `start.sh` runs it.

The kept folder has only plain files, so that it is safe to upload. `layout.json` has the rest: folders, links, modes,
times, and where secrets were.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

SANDBOX, LAYOUT, REQUESTS = "sandbox", "layout.json", "requests.jsonl"


def read_kept(kept: Path, name: str, layout: dict[str, Any]) -> bytes:
    """A kept file, with the secrets that the environment has put back."""
    content = bytearray((kept / name).read_bytes())
    for offset, variable, start, stop in layout["secrets"].get(name, ()):
        piece = os.fsencode(os.environ.get(variable, ""))[start:stop]
        # The user may have edited the file since.
        if content[offset : offset + len(piece)] == b"*" * len(piece):
            content[offset : offset + len(piece)] = piece
    return bytes(content)


def unpack(kept: Path, root: Path) -> None:
    layout = json.loads((kept / LAYOUT).read_bytes())
    for name in layout["folders"]:
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in layout["files"]:
        try:
            content = read_kept(kept, f"{SANDBOX}/{name}", layout)
        except FileNotFoundError:
            print(f"start.sh: going on without {SANDBOX}/{name}, which is gone.", file=sys.stderr)
            continue
        (root / name).write_bytes(content)
    # Links come after files, so that nothing is written through one.
    for name, target in layout["links"].items():
        (root / name).symlink_to(target)
    for name, (mode, changed) in (layout["files"] | layout["folders"]).items():
        if (root / name).exists():
            (root / name).chmod(mode)
            os.utime(root / name, ns=(changed, changed))


if __name__ == "__main__":
    unpack(Path(sys.argv[1]), Path(sys.argv[2]))
