"""The fake agent, with its sessions in the toy server, in encrypted files, or in both the server and plain files."""

import json
import os
import sys
import time

sys.path.append(os.path.join(os.path.dirname(__file__), "../agents"))

from fake_agent import Agent, Refusal
from toy_client import MODES, ask


def whole_messages(texts):
    """Says in the conversation what it could not read, unless it is strict."""
    messages = []
    for text in texts:
        try:
            message = json.loads(text)
            messages += [message] if message["content"] or message.get("tool_calls") else []
        except ValueError, KeyError, TypeError:
            if "strict" in MODES:
                raise Refusal(-32603, "A record is unreadable.") from None
            messages.append({"role": "assistant", "content": "A message could not be restored."})
    return messages


class InServer(Agent):
    def new(self, params):
        ask("append", "ids", session := os.urandom(8).hex())
        return {"sessionId": session}

    def store(self, session, message):
        if "Please hang" in (message["content"] or ""):
            open(f"{os.environ['TOY_OUTSIDE']}/hanging", "w").close()
            time.sleep(600)
        ask("append", session, json.dumps(message))
        if "audits" in MODES:
            ask("append", "audit", json.dumps(message))

    def stored(self, session):
        lists = ask("read")
        if session not in lists.get("ids", ()):
            raise Refusal(-32002, "No such session")
        return whole_messages(lists.get(session, ()))


class InBoth(InServer):
    """Of each record it takes the longer copy, so damage to one copy alone does no harm."""

    def store(self, session, message):
        super().store(session, message)
        os.makedirs(self.folder, exist_ok=True)
        Agent.store(self, session, message)

    def stored(self, session):
        if not os.path.exists(f"{self.folder}/{session}.jsonl"):
            raise Refusal(-32002, "No such session")
        with self.open(session, "r") as file:
            return whole_messages(max(pair, key=len) for pair in zip(file, ask("read").get(session, ()), strict=False))


class Encrypted(Agent):
    """Its lines are JSON, and show no message. It makes its key with its first session."""

    def new(self, params):
        if not os.path.exists(key := os.path.expanduser("~/key")):
            with open(key, "w") as file:
                file.write("secret")
        return super().new(params)

    def store(self, session, message):
        super().store(session, {"cipher": json.dumps(message).encode().hex()})
        if "logs" in MODES:
            with open(os.path.expanduser("~/debug"), "a") as file:
                print(json.dumps(message), file=file)

    def stored(self, session):
        try:
            with self.open(session, "r") as file:
                return whole_messages(bytes.fromhex(json.loads(line)["cipher"]).decode() for line in file)
        except FileNotFoundError:
            raise Refusal(-32002, "No such session") from None


kinds = {"in-both": InBoth, "encrypted": Encrypted, "in-files": Agent}
kind = next((kinds[mode] for mode in MODES & kinds.keys()), InServer)
kind(sys.stdin.readline, lambda line: print(line, flush=True)).serve()
