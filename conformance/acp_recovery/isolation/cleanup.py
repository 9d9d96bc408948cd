"""Sees to it that a run leaves no process and no folder, even if the command and its labs are killed outright.

The janitor is a shell that waits for the command to end. Only if the command did not dismiss it does it run `sweep`.
"""

import glob
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from acp_recovery.isolation.killing import kill_dwellers
from acp_recovery.isolation.sandbox import remove_tree
from acp_recovery.run.worker import lab_prefix


@contextmanager
def shared_folder() -> Iterator[Path]:
    """What the labs of one run have in common."""
    folder = Path(tempfile.mkdtemp(prefix="acp-run-")).resolve()
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r line; exec "$@"', "janitor", sys.executable, "-P", "-m", __name__, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with janitor:
        try:
            yield folder
        finally:
            sweep(folder)
            janitor.kill()


def sweep(shared: Path) -> None:
    for root in shared.parent.glob(f"{glob.escape(lab_prefix(shared))}*"):
        with suppress(FileNotFoundError):
            if root.lstat().st_uid == os.geteuid():
                kill_dwellers(root)
                remove_tree(root)
    remove_tree(shared)


if __name__ == "__main__":
    sweep(Path(sys.argv[1]))
