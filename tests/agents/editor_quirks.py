"""Quirks that use the client's terminal and files."""

import json

from fake_agent import Agent, Refusal


class UsesTerminal(Agent):
    """It ignores MCP servers, and has a tool in the shape of terminal/create."""

    after = ""

    def tools(self):
        return {"terminal": {"command": {"type": "string"}, "args": {"type": "array"}}}

    def run(self, arguments):
        arguments["args"][-1] += self.after
        created = self.ask("terminal/create", arguments)
        if "error" in created:
            return created["error"]["message"]
        self.ask("terminal/wait_for_exit", created["result"])
        return self.ask("terminal/output", created["result"])["result"]["output"]


class LogsCommands(UsesTerminal):
    after = " | tee commands.log"


class LooksAtGit(Agent):
    """At each load it runs a command of its own, and can do without."""

    def load(self, params):
        if error := self.ask("terminal/create", {"command": "git status"}).get("error"):
            self.without_git(error)
        return super().load(params)

    def without_git(self, error):
        pass


class NeedsGit(LooksAtGit):
    def without_git(self, error):
        raise Refusal(-32603, f"No repository: {error['message']}")


class NeedsGitSilently(LooksAtGit):
    def without_git(self, error):
        raise Refusal(-32603, "Internal error")


class StoresThroughClient(Agent):
    def store(self, session, message):
        path = f"{self.folder}/{session}.jsonl"
        before = self.ask("fs/read_text_file", {"path": path})["result"]["content"]
        if error := self.ask("fs/write_text_file", {"path": path, "content": f"{before}{json.dumps(message)}\n"}).get(
            "error"
        ):
            self.not_stored(session, message, error)

    def not_stored(self, session, message, error):
        raise Refusal(-32603, error["message"])


class IgnoresFailedWrites(StoresThroughClient):
    """It goes on with what it could not store in memory."""

    unsaved = ()

    def not_stored(self, session, message, error):
        self.unsaved += (message,)

    def stored(self, session):
        return [*super().stored(session), *self.unsaved]
