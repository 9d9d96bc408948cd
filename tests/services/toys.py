"""Profiles for the toy programs."""

import sys
from pathlib import Path

import tomlkit

from acp_recovery.bundled import python_variables

HERE = Path(__file__).parent


def toy(name, *words):
    return [sys.executable, "-S", str(HERE / f"toy_{name}.py"), *words]


SERVICE = {"command": toy("server", "${service_port}", "${home}")}
STORE = {verb: toy("store", verb, "${folder}") for verb in ("export", "import")}


def set_modes(folder, *modes):
    (folder / "modes").write_text(" ".join(modes))


def toy_options(folder, *modes, env=(), **tables):
    """The words that run the toy agent. It has the toy service and store, unless `tables` has others or None."""
    set_modes(folder, *modes)
    (folder / "outside").mkdir(exist_ok=True)
    tables = {name: table for name, table in ({"service": [SERVICE], "store": STORE} | tables).items() if table}
    variables = {"TOY_MODES": str(folder / "modes"), "TOY_OUTSIDE": str(folder / "outside"), **python_variables()}
    variables |= {"TOY_PORT": "${service_port}"} if "service" in tables else {}
    (folder / "toy.toml").write_text(tomlkit.dumps({"command": toy("agent"), "env": variables | dict(env), **tables}))
    return ["--agent", str(folder / "toy.toml"), "--writable", str(folder / "outside")]
