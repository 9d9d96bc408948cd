"""The tables of a profile for a store that the suite cannot read by itself: `[[service]]` and `[store]`."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from acp_recovery.config.variables import uses, variable_problems
from acp_recovery.text import quoted
from acp_recovery.tomlfile import Mistakes

SERVICE_PORT = "service_port"

Command = Annotated[tuple[str, ...], Meta(min_length=1)]
Rewrite = Callable[[Sequence[str]], Sequence[str]]


class Service(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A server beside the agent. `setup` prepares its folder, and `ready` succeeds once it can be used."""

    command: Command
    setup: tuple[str, ...] = ()
    ready: tuple[str, ...] = ()
    name: Annotated[str, Meta(pattern="^[a-z][a-z0-9_]*$")] = ""

    @property
    def title(self) -> str:
        return self.name or os.path.basename(self.command[0])

    @property
    def commands(self) -> dict[str, tuple[str, ...]]:
        return {key: words for key in ("command", "setup", "ready") if (words := getattr(self, key))}

    def rewritten(self, rewrite: Rewrite) -> Self:
        return replace(self, **{key: tuple(rewrite(words)) for key, words in self.commands.items()})


class StoreCommands(Struct, frozen=True, forbid_unknown_fields=True):
    """`export` writes the store as JSON Lines in a folder. `import` replaces the store with such a folder."""

    export: Command
    import_: Command = field(name="import")

    @property
    def commands(self) -> dict[str, tuple[str, ...]]:
        return {"export": self.export, "import": self.import_}

    def rewritten(self, rewrite: Rewrite) -> Self:
        return type(self)(tuple(rewrite(self.export)), tuple(rewrite(self.import_)))


def port_variables(services: Sequence[Service]) -> dict[str, int]:
    """Each variable that stands for a port, with the index of its service."""
    named = {f"{service.name}_port": index for index, service in enumerate(services) if service.name}
    return named | ({SERVICE_PORT: 0} if services else {})


def service_problems(services: Sequence[Service], store: StoreCommands | None, valid: Collection[str]) -> Mistakes:
    for index, service in enumerate(services):
        for key, words in service.commands.items():
            yield from variable_problems(["service", index, key], words, valid)
        if service.name in ("service", *(other.name for other in services[:index] if other.name)):
            yield ["service", index, "name"], f"{quoted(service.name)} is taken. Choose another."
    for key, words in store.commands.items() if store else ():
        yield from variable_problems(["store", key], words, (*valid, "folder"))
        if not uses("folder", words):
            yield ["store", key], "it must use ${folder}, the folder of the JSON Lines files."
