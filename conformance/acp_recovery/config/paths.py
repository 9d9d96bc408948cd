"""Finding what a name means: a profile, a program, or a relative path in a command."""

import os
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from acp_recovery import bundled
from acp_recovery.errors import UsageError
from acp_recovery.text import nearest, quoted


def find_profile(name_or_path: str, folder: Path, noun: str, advice: str) -> Path:
    """The bundled file of this name in `folder`, or else the path that it is."""
    if name_or_path in bundled.names_in(folder):
        return folder / f"{name_or_path}.toml"
    if os.sep in name_or_path or name_or_path.endswith(".toml") or os.path.isfile(name_or_path):
        return Path(expand_user(name_or_path))
    suggestion = nearest(name_or_path, bundled.names_in(folder))
    raise UsageError(f"There is no bundled {noun} {quoted(name_or_path)}. {suggestion} {advice}")


def resolve_command(command: Sequence[str], *, base: Path, search_path: str, installable: bool = False) -> list[str]:
    """The command with absolute paths, as seen from `base`. With `installable`, errors suggest `--install`."""
    if not command:
        raise UsageError("There is no command for this transport. Put one in the profile, or give one after --.")
    program, *arguments = command
    base = base.absolute()
    return [_find_program(program, base, search_path, installable), *(_absolute(word, base) for word in arguments)]


def anchored(command: Sequence[str], base: Path) -> list[str]:
    """The command with its relative paths made absolute, as seen from `base`. A bare program is left for PATH."""
    words = [str(base / expand_user(command[0])) if os.sep in command[0] else command[0]]
    for before, word in pairwise(command):
        # As in `psql -U agent`, beside a program of that name.
        is_name = (before.startswith("-") or word.startswith("-")) and not {".", os.sep}.intersection(word)
        words.append(word if is_name else _absolute(word, base))
    return words


def find_writable(folder: str) -> Path:
    path = Path(os.path.realpath(expand_user(folder)))
    if not folder or not os.path.isdir(path):
        problem = "is not a folder" if os.path.exists(path) else "does not exist. Make the folder first"
        raise UsageError(f"--writable {quoted(folder)} {problem}.")
    return path


def expand_user(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word


def _find_program(program: str, base: Path, search_path: str, installable: bool) -> str:
    """The absolute path of a program. A symbolic link stays one, as the Python of a virtual environment must."""
    if os.sep in program:
        path = str(base / expand_user(program))
        if shutil.which(path):
            return path
        if os.path.isfile(path):
            raise UsageError(f"{quoted(path)} is not executable. Run chmod +x on it, or put its interpreter first.")
        problem = f"{quoted(path)} is a folder." if os.path.isdir(path) else f"{quoted(path)} does not exist."
    else:
        folders = os.pathsep.join(str(base / folder) for folder in search_path.split(os.pathsep))
        if found := shutil.which(program, path=folders):
            return found
        problem = f"{quoted(program)} is not on PATH."
    if installable:
        advice = "Add --install to install the profile's packages."
    elif os.sep not in program and os.path.isfile(base / program):
        advice = f"For the file in this folder, write {quoted('./' + program)}."
    elif " " in program:
        advice = "Give the program and each of its arguments as separate words."
    else:
        advice = "Install it, or correct the command."
    raise UsageError(f"The program {problem} {advice}")


def _absolute(argument: str, base: Path) -> str:
    flag, equals, word = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    if not word or os.path.isabs(word):
        return argument
    path = base / expand_user(word)
    # A bare word that matches a folder is far more often a subcommand, as in `my-agent acp`.
    written_as_path = os.sep in word or word in (os.curdir, os.pardir)
    if os.path.isfile(path) or (written_as_path and os.path.isdir(path)):
        return f"{flag}{equals}{path}{os.sep if word.endswith(os.sep) else ''}"
    return argument
