"""Store faults for a profile with [store]."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from acp_recovery.agents.export import CommandFailed, ExportedStore, NotKept
from acp_recovery.history.events import Change
from acp_recovery.isolation.sandbox import remove_tree
from acp_recovery.scenario.steps import Cut
from acp_recovery.stores import files, find_stores
from acp_recovery.stores.dump import Dump
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.tail import NONE_APPENDED, cut
from acp_recovery.stores.writes import Writes


async def damage_with_export(
    store: ExportedStore, root: Path, damage: Callable[[], list[Change]], *, doubles: bool = False
) -> list[Change]:
    """Call `damage` while the export is in the sandbox, so that it changes that and the agent's files as one store.

    A fault that `doubles` a record may land in the files alone.
    """
    folder, whole = root / store.folder_name, await store.read()
    try:
        whole.write(folder)
        changes, damaged = damage(), Dump.read(folder)
    finally:
        remove_tree(folder)
    if damaged == whole:
        return changes
    try:
        # A file whose one record was removed is empty, since the import may expect it.
        await store.replace(Dump(whole.emptied().texts | damaged.texts), whole)
        return changes
    except CommandFailed as refusal:
        reason = f"the import under [store] refuses the damaged record.{refusal.said}".removesuffix(".")
    except NotKept as failure:
        if not (doubles and failure.unchanged):
            raise
        reason = "it keeps one copy of a record that is imported twice"
    # Only if the import still takes the undamaged records was it the damage that it refused.
    await store.replace(whole, whole)
    in_files = [change for change in changes if Path(change.path).parts[0] != folder.name]
    if doubles and in_files:
        return in_files
    raise NotApplicable(reason)


async def cut_export(store: ExportedStore, root: Path, writes: Writes, fault: Cut) -> list[Change]:
    """Cut opaque files through their export, which shows what they lose. Returns nothing if no write was seen."""
    ways = {writes.ways.get(name) for name in await files_behind(store, root)} - {None}
    if not ways:
        return []
    if "appended" not in ways:
        raise NotApplicable(NONE_APPENDED)

    def cut_longest() -> list[Change]:
        exported = (each.name for each in find_stores(root) if each.path.is_relative_to(root / store.folder_name))
        return cut(root, Writes(dict.fromkeys(exported, "appended")), fault.keep, fault.inside)

    return await damage_with_export(store, root, cut_longest)


async def wipe(store: ExportedStore, whole: Dump) -> None:
    """Remove each line with a message. Where other rows depend on those, remove all."""
    with suppress(CommandFailed, NotKept):
        await store.replace(whole.without_messages(), whole)
        return
    await store.replace(whole.emptied(), whole.emptied())


async def files_behind(store: ExportedStore, root: Path) -> set[str]:
    """The files of the sandbox that hold the exported messages: those that change when the messages go."""

    def stamps() -> dict[str, tuple[int, int]]:
        return {path: (status.st_size, status.st_ctime_ns) for path, status in files.walk(root)}

    whole = await store.read()
    before = stamps()
    await wipe(store, whole)
    after = stamps()
    await store.replace(whole, whole)
    return {str(Path(path).relative_to(root)) for path, stamp in before.items() if after.get(path) != stamp}


async def keys_among(names: Iterable[str], store: ExportedStore, root: Path) -> set[str]:
    """The files without which the export cannot read the messages. No agent can be asked to survive their loss."""
    whole, aside, keys = await store.read(), root / "set-aside", set()
    for name in names:
        (root / name).rename(aside)
        try:
            keys |= {name} if whole.markers - (await store.read_if_any()).markers else set()
        finally:
            aside.replace(root / name)
    return keys
