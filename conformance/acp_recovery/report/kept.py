"""The kept sandboxes in `--out`."""

import errno
import os
import shlex
import shutil
import stat
from pathlib import Path

from acp_recovery.report.files import MANIFEST, OutFolder
from acp_recovery.report.publishing import file_stem
from acp_recovery.report.terminal import say
from acp_recovery.results import KEPT_README
from acp_recovery.subject import KEPT_FOLDER, KeptFiles

KEPT = "kept"
# This much stays free for the histories and the reports, without which there is no verdict.
RESERVED_BYTES = 256 * 2**20


def write_kept(scenario: str, files: KeptFiles, out: OutFolder) -> str:
    """Write a kept folder, and return its path in `--out`. That is empty if it could not be written."""
    try:
        if shutil.disk_usage(out.path).free < RESERVED_BYTES + sum(map(len, files.values())):
            raise OSError(errno.ENOSPC, f"that would leave less than {RESERVED_BYTES >> 20} MiB free")
        name = out.folder_for(_folder_of(scenario), files)
        path = os.fsencode(shlex.quote(os.path.join(out.given, name)))
        out.write_folder(name, files | {KEPT_README: files[KEPT_README].replace(KEPT_FOLDER.encode(), path)})
        for script in (out.path / name).glob("*.sh"):
            script.chmod(script.stat().st_mode | stat.S_IXUSR)
    except OSError as error:
        say(f"acp-recovery: the sandbox of {scenario} is not kept in {out.given}: {error.strerror}.")
        return ""
    return name


def remove_kept(scenario: str, out: OutFolder) -> None:
    out.remove_folder(_folder_of(scenario))


def _folder_of(scenario: str) -> str:
    return f"{KEPT}/{file_stem(scenario).strip('.') or '_'}"


def is_kept(path: Path) -> bool:
    """Whether the path is the kept folder of a run, or lies in it."""
    path = path.absolute()
    return any(each.name == KEPT and each.with_name(MANIFEST).exists() for each in (path, *path.parents))
