"""Runs the commands under [store]. They get the agent's environment and confinement, and run while no agent does."""

from contextlib import suppress
from pathlib import Path

from acp_recovery.agents.controller import Launch
from acp_recovery.config.variables import fill
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation.helper import Helper
from acp_recovery.isolation.killing import kill_leftovers
from acp_recovery.isolation.sandbox import remove_tree
from acp_recovery.stores.dump import Dump
from acp_recovery.stores.rows import ROWS_FOLDER


class CommandFailed(Abandon):
    """The command exited with a status other than 0. `said` is the end of its output, as a sentence."""

    def __init__(self, command: Helper) -> None:
        super().__init__(command.failure(f"{command.ending}.").reason, culprit="store")
        self.said = command.describe_output()


class NotKept(Abandon):
    """The import succeeded, and the store does not hold what it was given. It may be `unchanged`."""

    def __init__(self, command: Helper, difference: str, *, unchanged: bool) -> None:
        advice = "It must replace all that the export writes, or exit with a status other than 0."
        what = f"exited with status 0 and did not store what it was given: the next export {difference}. {advice}"
        super().__init__(command.failure(what).reason, culprit="store")
        self.unchanged = unchanged


class ExportedStore:
    """The store behind [store]. The commands' files and output are kept in the folder `own`.

    Its lines are `rows` if the import takes only JSON. Damage then leaves each line's own structure whole.
    """

    def __init__(self, launch: Launch, recorder: Recorder, own: Path) -> None:
        assert launch.target.store is not None
        self._commands, self._launch, self._recorder, self._own = launch.target.store, launch, recorder, own
        self._folder = own / "folder"
        self.rows = launch.facts.export is not None and launch.facts.export.rows

    @property
    def folder_name(self) -> str:
        """Where in the sandbox the export is while it is damaged, and so how histories name its files."""
        return ROWS_FOLDER if self.rows else "exported"

    async def read(self) -> Dump:
        """The store as it is, whatever the export writes."""
        await self._run("export", Dump({}))
        return Dump.read(self._folder)

    async def read_if_any(self) -> Dump:
        """The store, or nothing if the export fails, as it may where the agent has not yet made its tables."""
        with suppress(CommandFailed):
            return await self.read()
        return Dump({})

    async def read_conversation(self) -> Dump:
        """The store after a conversation, and before any damage to it."""
        export = await self._run("export", Dump({}))
        dump = Dump.read(self._folder)
        if not dump.markers:
            wrote = "nothing of the conversation" if any(dump.texts.values()) else "nothing"
            raise export.failure(
                f"wrote {wrote} to ${{folder}}. It must write each stored message there as it reads, in JSON Lines: "
                "not compressed, encrypted or in base64."
            )
        if junk := dump.junk():
            raise export.failure(f"must write JSON Lines, and {junk}.")
        return dump

    async def replace(self, dump: Dump, before: Dump) -> None:
        """Import a dump that was made from the one `before`. Another export must then show that the store holds it."""
        command = await self._run("import", dump)
        now = await self.read()
        if difference := now.difference(dump, before):
            raise NotKept(command, difference, unchanged=not now.difference(before, before))

    def empty_sandbox(self) -> None:
        self._launch.sandbox.reset(fill(self._launch.target.profile.files, self._launch.variables))

    async def _run(self, key: str, content: Dump) -> Helper:
        launch = self._launch
        remove_tree(self._folder)
        content.write(self._folder)
        words = fill(self._commands.commands[key], launch.variables | {"folder": str(self._folder)})
        command = Helper(f"The {key} under [store]", "store", words, launch.sandbox.cwd, launch.start, self._own / key)
        await command.finish(self._recorder)
        kill_leftovers(launch.sandbox.root, launch.spared)
        if command.status:
            raise CommandFailed(command) if command.status > 0 else command.failure(f"{command.ending}.")
        return command
