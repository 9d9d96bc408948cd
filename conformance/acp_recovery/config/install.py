"""Install npm and pip packages into the cache.

Each distinct set of packages has one folder, which counts only once it holds a stamp. It is built in place, under a
lock, because a virtual environment cannot be moved.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO
lazy import fcntl  # Windows has none, and must still be able to read profiles.

import msgspec

from acp_recovery.bundled import cache_dir
from acp_recovery.config.masking import masked_evident
from acp_recovery.errors import UsageError

_STAMP = "installed.json"
_LOG = "install.log"
_TAIL_LINES = 20


class Install(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The packages of a profile. It is false when it names none."""

    npm: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    python: str | None = None

    def __post_init__(self) -> None:
        for package in (*self.npm, *self.pip):
            if not package.strip() or package.startswith("-") or not package.isprintable():
                raise ValueError(f"{package!r} is not a package.")
        if self.python is not None and not re.fullmatch(r"3\.[0-9]+", self.python):
            raise ValueError(f'python must be a version such as "3.13", not {self.python!r}.')
        if self.python and not self.pip:
            raise ValueError("python is the version for the pip packages, and there are none.")

    def __bool__(self) -> bool:
        return bool(self.npm or self.pip)

    def relative_to(self, folder: Path) -> Install:
        """The same packages, with local ones (`./x`, `../x`) found from `folder`."""

        def anchored(packages: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(os.path.abspath(folder / name) if name.startswith(".") else name for name in packages)

        return Install(anchored(self.npm), anchored(self.pip), self.python)


def installed(spec: Install) -> list[Path]:
    """The folders to put before PATH, or none unless everything is installed."""
    parts = _parts(spec)
    return [_bin(part) for part in parts] if all(map(_is_complete, parts)) else []


def search_path(spec: Install, *, may_install: bool, say: Callable[[str], None]) -> str:
    """The PATH for a program: its packages, if they are or may be installed, and then this process's own."""
    bins = install(spec, say) if may_install else installed(spec)
    return os.pathsep.join([*map(str, bins), *map(os.path.abspath, os.get_exec_path())])


def install(spec: Install, say: Callable[[str], None]) -> list[Path]:
    """Install what is missing, and return the folders to put before PATH."""
    bins: list[Path] = []
    for part in _parts(spec):
        if not _is_complete(part):
            try:
                _install_part(part, bins, say)
            except OSError as error:
                raise UsageError(
                    f"Cannot install {_names(part)}: {error}. ACP_RECOVERY_CACHE chooses another folder for the cache."
                ) from None
        bins.append(_bin(part))
    return bins


def _parts(spec: Install) -> list[Install]:
    """What goes into each folder. Node is first and alone: profiles share it, and npm builds for the running Node."""
    node = tuple(filter(_is_node, spec.npm))
    others = tuple(sorted(set(spec.npm) - set(node)))
    parts = [Install(npm=node), Install(npm=others)]
    if spec.pip:
        # A cache outlives the Python that runs the suite, so the default version is part of the key.
        python = spec.python or f"{sys.version_info.major}.{sys.version_info.minor}"
        parts.append(Install(pip=tuple(sorted(spec.pip)), python=python))
    return [part for part in parts if part]


def _is_node(package: str) -> bool:
    return package.partition("@")[0] == "node"


def _names(part: Install) -> str:
    return masked_evident(", ".join(part.npm + part.pip))


def _folder(part: Install) -> Path:
    label = "-".join(re.findall(r"[A-Za-z0-9]+", _names(part)))[:48]
    return cache_dir() / "packages" / f"{label}-{hashlib.sha256(msgspec.json.encode(part)).hexdigest()[:12]}"


def _bin(part: Install) -> Path:
    return _folder(part) / ("node_modules/.bin" if part.npm else "venv/bin")


def _is_complete(part: Install) -> bool:
    # A virtual environment links to its interpreter, which may have been removed since.
    usable = not part.pip or os.path.exists(_bin(part) / "python")
    return usable and os.path.exists(_folder(part) / _STAMP)


def _install_part(part: Install, earlier_bins: Sequence[Path], say: Callable[[str], None]) -> None:
    folder = _folder(part)
    with _locked(folder.with_suffix(".lock"), lambda: say(f"Waiting for another install of {_names(part)}")) as lock:
        if _is_complete(part):
            return
        commands = _npm_commands(part, folder) if part.npm else _pip_commands(part, folder / "venv")
        say(f"Installing {_names(part)} into {folder}")
        (folder / _STAMP).unlink(missing_ok=True)
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir()
        path = os.pathsep.join([*map(str, earlier_bins), *os.get_exec_path()])
        for command in commands:
            _run(command, path, folder / _LOG, lock)
        # Without its install script the package is empty, and the agent would quietly run on another Node.
        if any(map(_is_node, part.npm)) and not (_bin(part) / "node").exists():
            raise UsageError(
                f"npm installed {_names(part)} without its program. Let npm run install scripts "
                f"(see `npm config get ignore-scripts`). Its output is in {folder / _LOG}."
            )
        (folder / _STAMP).write_bytes(msgspec.json.encode(part))


@contextmanager
def _locked(path: Path, on_wait: Callable[[], None]) -> Iterator[int]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _npm_commands(part: Install, folder: Path) -> list[list[str]]:
    npm = shutil.which("npm")
    if not npm:
        raise UsageError(f"Installing {_names(part)} needs npm, which is not on PATH. Install Node.js first.")
    return [[npm, "install", "--prefix", str(folder), "--no-audit", "--no-fund", *part.npm]]


def _pip_commands(part: Install, venv: Path) -> list[list[str]]:
    """The commands for uv or pip. Both compile bytecode, so that the agent does not do that at each start."""
    python = _find_python(str(part.python))
    inside = str(venv / "bin" / "python")
    if uv := shutil.which("uv"):
        return [
            [uv, "venv", "--python", python or str(part.python), str(venv)],
            [uv, "pip", "install", "--python", inside, "--compile-bytecode", *part.pip],
        ]
    if not python:
        raise UsageError(
            f"Installing {_names(part)} needs Python {part.python}. "
            f"Put python{part.python} on PATH, install that version with pyenv, or install uv, which fetches it."
        )
    return [[python, "-m", "venv", str(venv)], [inside, "-m", "pip", "install", "--no-input", "--compile", *part.pip]]


def _find_python(version: str) -> str | None:
    if sys.version.startswith(f"{version}."):
        return sys.executable
    name = f"python{version}"
    # A version manager's shim is on PATH even when its version is not selected, so only running it tells.
    report = ["-c", "import sys; print(sys.executable)"]
    if found := _output([name, *report]):
        return found
    prefix = _output(["pyenv", "prefix", version])
    return _output([os.path.join(prefix, "bin", name), *report]) if prefix else None


def _output(command: list[str]) -> str | None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
    except OSError, subprocess.SubprocessError:
        return None
    return os.fsdecode(done.stdout).strip()


def _run(command: list[str], path: str, log_path: Path, lock: int) -> None:
    with log_path.open("a+", encoding="utf-8", errors="replace") as log:
        # The installer inherits the lock: if it outlives this process, the next install waits for it.
        status = subprocess.call(
            command,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
        )
        if status:
            raise UsageError(
                f"The install failed with status {status}: {masked_evident(shlex.join(command))}\n"
                f"{masked_evident(_tail(log))}\n"
                f"The whole output is in {log_path}."
            )


def _tail(log: IO[str]) -> str:
    log.seek(0)
    lines = log.read().splitlines()[-_TAIL_LINES:]
    return "\n".join("  " + "".join(filter(str.isprintable, line[:400])) for line in lines)
