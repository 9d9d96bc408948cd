"""Quirks that show what the fake agent is given and can reach, and that spread its secrets."""

import os
import sys

from fake_agent import Agent, Refusal
from notes import FOLDER, emit, note


class TellsAll(Agent):
    """It notes what it was given, and spreads the value of TOKEN wherever it can."""

    def initialize(self, params):
        note("given", {"env": dict(os.environ), "cwd": os.getcwd(), "initialize": params, "user": os.getuid()})
        token = os.environ.get("TOKEN", "")
        print(f"token={token}", file=sys.stderr)
        if token:
            emit(f"{'.' * 170}{token}\n".encode())
        return super().initialize(params) | {"agentInfo": {"name": f"fake {token}", "version": "1"}}

    def load(self, params):
        if "TOKEN" in os.environ:
            raise Refusal(-32603, f"{'-' * 170} {os.environ['TOKEN']} was not accepted")
        return super().load(params)


class StreamsItsSecrets(Agent):
    def load(self, params):
        print(sys.argv, file=sys.stderr)
        text = f"Signed in with {os.environ.get('TOKEN')} and {sys.argv[-1]}."
        for at in range(0, len(text), 4):
            self.show(params["sessionId"], {"role": "user", "content": text[at : at + 4]})
        return super().load(params)


class SwapsTheSecrets(Agent):
    def show(self, session, message):
        super().show(session, message | {"content": message["content"].replace(os.environ["TOKEN"], sys.argv[-1])})


class AsksForEverything(Agent):
    def run(self, arguments):
        options = [
            {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")
        ]
        calls = {
            "ahead": {"title": "Run?", "rawInput": {"command": "make clean"}},
            "test": {"rawInput": arguments},
            "shell": {"title": "make clean"},
            "alike": {"title": "ffprobe a.mp4"},
        }
        answers = {
            name: self.ask("session/request_permission", {"toolCall": {"toolCallId": name, **call}, "options": options})
            for name, call in calls.items()
        }
        for method in ("fs/read_text_file", "fs/write_text_file", "terminal/create"):
            answers[method] = self.ask(method, {"path": f"{FOLDER}/wanted", "content": "x", "command": "true"})
        note("answers", answers)
        return super().run(arguments)


class CallsThePort(Agent):
    """PORT is that of a server which the test runs on the machine's loopback."""

    def initialize(self, params):
        import socket

        with socket.socket() as probe:
            note("reached", probe.connect_ex(("127.0.0.1", int(os.environ["PORT"]))) == 0)
        return super().initialize(params)
