"""Makes sure that a run leaves no process and no folder, even if the command and its workers are killed outright."""

import glob
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from acp_recovery.isolation.killing import kill_processes_under
from acp_recovery.isolation.sandbox import remove_run_folder
from acp_recovery.isolation.system_tmp import SYSTEM_TMP


@contextmanager
def shared_folder() -> Iterator[Path]:
    """The folder that the workers of one run share. When it is removed, so is all that they left."""
    # The usual TMPDIR of macOS takes half of what a socket's path may have.
    usual_of_macos = sys.platform == "darwin" and tempfile.gettempdir().startswith("/var/folders/")
    folder = Path(tempfile.mkdtemp(prefix="acp-run-", dir=SYSTEM_TMP if usual_of_macos else None)).resolve()
    # This shell waits for its input to end, which happens however this process dies, and then runs `clean_up`.
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r line; exec "$@"', "watchdog", sys.executable, "-P", "-m", __name__, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with watchdog:
        try:
            yield folder
        finally:
            clean_up(folder)
            watchdog.kill()


def make_worker_folder(shared: Path) -> Path:
    """A new folder beside `shared`. On another machine, which has no such folder, it is in that machine's TMPDIR."""
    beside = shared.parent if shared.is_dir() else None
    return Path(tempfile.mkdtemp(prefix=_worker_prefix(shared), dir=beside)).resolve()


def _worker_prefix(shared: Path) -> str:
    """How the names of the workers' folders begin. They are not inside `shared`, as a socket's path must be short."""
    return f"acp-tmp-{shared.name[-8:]}-"


def clean_up(shared: Path) -> None:
    for root in shared.parent.glob(f"{glob.escape(_worker_prefix(shared))}*"):
        with suppress(FileNotFoundError):
            if root.lstat().st_uid == os.geteuid():
                kill_processes_under(root)
                remove_run_folder(root)
    remove_run_folder(shared)


if __name__ == "__main__":
    clean_up(Path(sys.argv[1]))
