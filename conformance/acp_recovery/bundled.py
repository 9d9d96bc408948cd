"""The data and scripts that ship with the package, and where derived data is cached."""

import os
import sys
from pathlib import Path

lazy from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent
_CHECKOUT = _PACKAGE.parent.parent
# An editable install runs from the checkout, where the data is not inside the package.
DATA = _CHECKOUT if _PACKAGE.parent.name == "conformance" else _PACKAGE / "data"
SCENARIOS = DATA / "scenarios"
PROFILES = DATA / "fixtures" / "profiles"
DRIVERS = DATA / "fixtures" / "clients"


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def python_variables() -> dict[str, str]:
    """What this Python needs of the environment. One that was moved after it was built finds its library by this."""
    folders = os.environ.get("LD_LIBRARY_PATH", "")
    needed = any(Path(folder).is_relative_to(sys.base_prefix) for folder in folders.split(os.pathsep))
    return {"LD_LIBRARY_PATH": folders} if needed and sys.base_prefix != "/usr" else {}


def script_command(script: str, port: int) -> list[str]:
    """The command for one of the package's scripts, which works in whatever environment a program gives it."""
    variables = [f"{name}={value}" for name, value in python_variables().items()]
    return [*(["/usr/bin/env", *variables] if variables else []), sys.executable, "-I", "-S", script, str(port)]


def cache_dir() -> Path:
    return Path(os.environ.get("ACP_RECOVERY_CACHE") or user_cache_path("acp-recovery")).absolute()
