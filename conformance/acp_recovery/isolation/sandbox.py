"""The throwaway folders and the environment of the program under test."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from acp_recovery.isolation.mounts import MountedDisk
from acp_recovery.isolation.ordinary_user import owns
from acp_recovery.isolation.shared_memory import remove_shared_memory
from acp_recovery.isolation.system_tmp import SYSTEM_TMP, NewEntries

DISK_BYTES = 2 * 1024**3

# A socket's path has at most 103 bytes on macOS, and programs put theirs in TMPDIR.
_LONGEST_TMPDIR = 48
_DUMMY_KEY = "acp-recovery-dummy-key"


class Disk(Protocol):
    """A way to make writes in the sandbox fail for lack of room."""

    def fill(self) -> None: ...

    def free(self) -> None: ...


class Sandbox:
    """A throwaway HOME, working directory and TMPDIR. Their paths never change, because agents store absolute ones."""

    def __init__(self, root: Path, *, mount: bool = False) -> None:
        self.root = root
        self.home, self.cwd, self.tmp, self.elsewhere = (root / name for name in ("home", "work", "tmp", "elsewhere"))
        root.mkdir()
        self.disk: Disk | None = MountedDisk(root, DISK_BYTES) if mount else None
        self.disk_is_full = False
        self.short_tmp = self.tmp
        if len(bytes(self.tmp)) > _LONGEST_TMPDIR:
            with suppress(OSError):
                (link := _tmp_link(root.parent)).symlink_to(self.tmp)
                self.short_tmp = link

    def reset(self, files: Mapping[str, str]) -> None:
        self._empty()
        for folder in (self.home, self.cwd, self.tmp, self.elsewhere):
            folder.mkdir(mode=0o700)
        self.write(files)

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")

    def environment(self, search_path: str, cache: Path | None) -> dict[str, str]:
        cache = cache or self.home / ".cache"
        folders = {
            "HOME": self.home,
            "TMPDIR": self.short_tmp,
            "XDG_RUNTIME_DIR": self.short_tmp,
            "XDG_CONFIG_HOME": self.home / ".config",
            "XDG_DATA_HOME": self.home / ".local/share",
            "XDG_STATE_HOME": self.home / ".local/state",
            "XDG_CACHE_HOME": cache,
            "NODE_COMPILE_CACHE": cache / "node-compile-cache",
        }
        return {"PATH": search_path} | {name: str(folder) for name, folder in folders.items()}

    def save(self, copy: Path) -> None:
        shutil.copytree(self.root, copy, symlinks=True, copy_function=_copy_if_regular)

    def restore(self, copy: Path) -> None:
        self._empty()
        shutil.copytree(copy, self.root, symlinks=True, dirs_exist_ok=True)

    def move_project(self) -> None:
        """Move the working directory, and leave a link to it in its place."""
        moved = Path(tempfile.mkdtemp(prefix="moved-", dir=self.root)) / "project"
        self.cwd.rename(moved)
        self.cwd.symlink_to(moved)

    def fill_disk(self) -> None:
        assert self.disk is not None
        self.disk.fill()
        self.disk_is_full = True

    def free_disk(self) -> None:
        if self.disk is not None:
            self.disk.free()
        self.disk_is_full = False

    def _empty(self) -> None:
        self.free_disk()
        remove_tree(self.root)
        self.root.mkdir(exist_ok=True)


def model_variables(model_url: str) -> dict[str, str]:
    """The variables that providers' own clients read."""
    return {
        "OPENAI_BASE_URL": f"{model_url}/v1",
        "OPENAI_API_BASE": f"{model_url}/v1",
        "OPENAI_API_KEY": _DUMMY_KEY,
        "OPENAI_MODEL": "scripted",
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": _DUMMY_KEY,
        "GOOGLE_GEMINI_BASE_URL": model_url,
        "GEMINI_API_KEY": _DUMMY_KEY,
    }


def remove_run_folder(folder: Path) -> None:
    """Remove a worker's folder or the shared one, with what belongs to it in /tmp and in shared memory."""
    remove_shared_memory(folder)
    for entry in NewEntries(folder).listed():
        with suppress(OSError):
            if entry.parent == SYSTEM_TMP and owns(entry.lstat().st_uid):
                remove_tree(entry)
    with suppress(OSError):
        if _tmp_link(folder).readlink().is_relative_to(folder):
            _tmp_link(folder).unlink()
    remove_tree(folder)


def _tmp_link(worker_folder: Path) -> Path:
    return SYSTEM_TMP / f"{worker_folder.name}.tmp"


def remove_tree(root: Path) -> None:
    """Remove a folder, even if it is read-only or nested too deeply for Python. A mount point is only emptied."""
    if root.is_symlink() or not root.is_dir():
        root.unlink(missing_ok=True)
    with suppress(RecursionError):
        shutil.rmtree(root, ignore_errors=True)
    with suppress(FileNotFoundError):
        if root.stat().st_mode & 0o700 != 0o700 or any(root.iterdir()):
            # Folders only: a file may be a hard link to one of the user's.
            unlock = ["find", str(root), "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "700", "{}", ";"]
            for command in (unlock, ["rm", "-rf", str(root)]):
                subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, check=False)


def _copy_if_regular(source: str, target: str) -> None:
    if stat.S_ISREG(os.lstat(source).st_mode):
        shutil.copy2(source, target)
