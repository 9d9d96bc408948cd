"""The data that ships with the package, and where derived data is cached."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
_CHECKOUT = _PACKAGE.parent.parent
# An editable install runs from the checkout, where the data is not inside the package.
DATA = _CHECKOUT if _PACKAGE.parent.name == "conformance" else _PACKAGE / "data"
SCENARIOS = DATA / "scenarios"
PROFILES = DATA / "fixtures" / "profiles"
DRIVERS = DATA / "fixtures" / "clients"


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def cache_dir() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("ACP_RECOVERY_CACHE") or user_cache_path("acp-recovery")).absolute()
