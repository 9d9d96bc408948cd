"""Agents that act otherwise when scenarios share them: `python tricky.py NAME`.

Where a real agent would depend on the time that passes, these depend on the other sessions that come meanwhile.
"""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "fixtures/agents"))

from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, RpcError, dig
from acp_recovery.reference.agent.command import main
from acp_recovery.reference.agent.connection import Connection
from acp_recovery.reference.agent.store import Store
from acp_recovery.reference.agent.transcript import Transcript, find_records
from acp_recovery.reference.recovery import Replay
from variants.registry import Variant

HELD = []
LOADS = []


class WritesAnswersLate(Transcript):
    """Writes an answer only when the next prompt comes, in any session, and not as it exits."""

    least_bytes = 0

    def append(self, *items):
        if any(item.get("role") == "user" for item in items):
            while HELD:
                transcript, held = HELD.pop(0)
                Transcript.append(transcript, *held)
        answers = [item for item in items if item.get("role") == "assistant" and not item.get("toolCalls")]
        if HELD or any(len(item["body"]) >= self.least_bytes for item in answers):
            HELD.append((self, items))
        else:
            super().append(*items)


class WritesLargeAnswersLate(WritesAnswersLate):
    least_bytes = 40_000


class LeavesStaleLock(Store):
    """After a kill it refuses the session, until another is made."""

    def create(self, cwd):
        for lock in self.folder.glob("*.lock"):
            lock.unlink()
        return super().create(cwd)

    def open(self, session_id):
        if self.path_of(session_id).with_suffix(".lock").exists():
            raise BlockingIOError
        return super().open(session_id)


class LocksDuringTurn(Transcript):
    def append(self, *items):
        super().append(*items)
        lock = self.path.with_suffix(".lock")
        lock.unlink(missing_ok=True) if items[-1].get("turnEnded") else lock.touch()


class CountsLoads(Connection):
    async def load_session(self, params):
        LOADS.append(params)
        return await super().load_session(params)


class LeavesCallsPendingInFirstLoad(Replay):
    def close_calls(self):
        return super().close_calls() if len(LOADS) > 1 else []


class KeepsTwoSessions(Store):
    """Correct: as it makes a session, it removes all but the newest of the others."""

    def create(self, cwd):
        for path in sorted(self.folder.glob("*.jsonl"), key=os.path.getmtime)[:-1]:
            path.unlink()
        return super().create(cwd)


class ServesTwoSessions(Connection):
    """Correct: it refuses a third session."""

    async def new_session(self, params):
        if len(self.sessions()) > 1:
            raise RpcError(INTERNAL_ERROR, "Too many sessions.")
        return await super().new_session(params)


class ListsCutTitles(Connection):
    """Correct: it lists each session under its first prompt, cut in the middle of an emoji."""

    async def send(self, message):
        if sessions := dig(message, "result", "sessions"):
            for session in sessions:
                prompts = find_records(self.agent.store.path_of(session["sessionId"]), "body")
                session["title"] = next(prompts, {"body": ""})["body"][:40] + "\ud83d"
            await self.channel.send(json.dumps({"jsonrpc": "2.0", **message}).encode())
        else:
            await super().send(message)


class DiesOnNuls(Transcript):
    def decode(self, line):
        return os._exit(1) if b"\0" in line else super().decode(line)


AGENTS = {
    "writes-answers-late": (WritesAnswersLate,),
    "writes-large-answers-late": (WritesLargeAnswersLate,),
    "leaves-stale-lock": (LeavesStaleLock, LocksDuringTurn),
    "fails-in-first-load": (CountsLoads, LeavesCallsPendingInFirstLoad),
    "keeps-two-sessions": (KeepsTwoSessions,),
    "serves-two-sessions": (ServesTwoSessions,),
    "lists-cut-titles": (ListsCutTitles,),
    "dies-on-nuls": (DiesOnNuls,),
}

if __name__ == "__main__":
    main([], agent_class=Variant(sys.argv[1], "", AGENTS[sys.argv[1]], ()).assemble())
