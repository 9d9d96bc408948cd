"""Writing that loses nothing: a file is whole or as it was, and `--out` keeps all that the suite did not write."""

import hashlib
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path, PurePosixPath
lazy import fcntl

from acp_recovery.errors import UsageError

MANIFEST = "written.sha256"


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".acp-recovery-{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def lock(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Lock a file or folder, where the system can. Raises BlockingIOError if it is held and `wait` is false."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise
            except OSError:
                pass
        yield


class OutFolder:
    """The `--out` folder. A file in it is the suite's own only while the manifest has its checksum.

    A write that fails, as on a full disk, leaves a `problem`. The run goes on, since the terminal still shows results.
    """

    def __init__(self, given: Path, reserved: Iterable[str]) -> None:
        """Take the folder. The `reserved` names will be written whatever happens, so none may be the user's file."""
        self.path, self.given, self.problem = given.absolute(), given, ""
        self._manifest = self.path / MANIFEST
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._held = ExitStack()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            taken = [MANIFEST] if not self._read_manifest() else [name for name in reserved if not self._free(name)]
            if taken:
                raise UsageError(
                    f"--out {given} holds {', '.join(taken)}, which acp-recovery did not write as it stands, "
                    "and will not overwrite. Move that away, or choose another folder."
                )
            self._manifest.touch()
            self._held.enter_context(lock(self._manifest, wait=False))
        except BlockingIOError:
            raise UsageError(f"Another run is writing to --out {given}. Give each run a folder of its own.") from None
        except OSError as error:
            raise UsageError(self._describe(error)) from None

    def write(self, name: str, content: bytes) -> str:
        """Write a file and return its name, which gets a number if the user has a file of that name.

        The name is empty if the file could not be written.
        """
        path = PurePosixPath(name)
        numbered = (str(path.with_stem(f"{path.stem}-{number}")) for number in count(2))
        name = name if self._free(name) else next(filter(self._free, numbered))
        try:
            self._write(name, content)
        except OSError as error:
            self.problem = self._describe(error)
            return ""
        return name

    def folder_for(self, name: str, files: Collection[str]) -> str:
        """The name of a folder, with a number if something of the user's is in the way of one of its files."""
        numbered = chain([name], (f"{name}-{number}" for number in count(2)))
        return next(each for each in numbered if all(self._has_place(each, file) for file in files))

    def write_folder(self, name: str, files: Mapping[str, bytes]) -> None:
        """Write a folder whole, or raise OSError and leave none of it. That is no `problem` of the reports."""
        try:
            for file, content in files.items():
                self._write(f"{name}/{file}", content)
        except OSError:
            self.remove([f"{name}/{file}" for file in files])
            raise

    def clear(self, *, spare: Collection[str] = ()) -> None:
        """Removes the suite's own files, but for those in the folders to `spare`."""
        self.remove([name for name in self._digests if name.partition("/")[0] not in spare])

    def remove_folder(self, folder: str) -> None:
        self.remove([name for name in self._digests if name.startswith(f"{folder}/")])

    def remove(self, names: Iterable[str]) -> None:
        """Removes those of the files that are the suite's own, and the folders that this leaves empty."""
        for name in names:
            if self._own(name):
                (self.path / name).unlink()
            self._digests.pop(name, None)
            for folder in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):
                    (self.path / folder).rmdir()

    def close(self) -> None:
        lines = [f"{digest}  {name}\n" for name, digests in sorted(self._digests.items()) for digest in digests]
        # This only drops old lines, so nothing is lost if it fails.
        with self._held, suppress(OSError):
            write_atomically(self._manifest, "".join(lines).encode())

    def _write(self, name: str, content: bytes) -> None:
        digest = hashlib.sha256(content).hexdigest()
        # Listed first, so that a crash leaves no file of the suite's that a later run would take for the user's.
        _append_whole(self._manifest, f"{digest}  {name}\n".encode())
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / name, content)
        self._digests[name] = {digest}

    def _has_place(self, folder: str, file: str) -> bool:
        """Whether the name is free, and no file or link stands where a folder must be."""
        ways = (self.path / folder / parent for parent in PurePosixPath(file).parents)
        blocked = any(os.path.islink(way) or (os.path.exists(way) and not os.path.isdir(way)) for way in ways)
        return not blocked and self._free(f"{folder}/{file}")

    def _describe(self, error: OSError) -> str:
        return f"Cannot write to --out {self.given}: {error.strerror}."

    def _read_manifest(self) -> bool:
        """Load the checksums. Returns False if the file by the manifest's name is something else."""
        if not os.path.lexists(self._manifest):
            return True
        if self._manifest.is_symlink() or not self._manifest.is_file():
            return False
        for line in filter(str.strip, self._manifest.read_text("utf-8-sig", "replace").split("\n")):
            digest, _, name = line.partition("  ")
            if len(digest) != hashlib.sha256().digest_size * 2 or not is_inside(name):
                return False
            self._digests[name].add(digest)
        return True

    def _free(self, name: str) -> bool:
        return not os.path.lexists(self.path / name) or self._own(name)

    def _own(self, name: str) -> bool:
        path = self.path / name
        if name not in self._digests or path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() in self._digests[name]


def _append_whole(path: Path, line: bytes) -> None:
    """Append all of the line or none of it."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(line)
    except OSError:
        os.truncate(path, size)
        raise


def is_inside(name: str) -> bool:
    """Whether a path that a file gives stays in the folder that it starts from."""
    path = PurePosixPath(name)
    return bool(path.name) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
