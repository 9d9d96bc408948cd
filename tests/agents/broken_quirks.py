"""Quirks that keep the fake agent from being tested, each in a way that `doctor` must tell from the others."""

import os
import signal
import socket
import sys
import time

from fake_agent import Agent, Refusal


def miss_a_module(agent):
    import no_such_module  # noqa: F401


def have_a_syntax_error(agent):
    compile("def broken(:", "settings.py", "exec")


def miss_a_variable(agent):
    return os.environ["MY_WORKSPACE"]


def crash(agent):
    """Its stack trace and its log have words that are no evidence."""
    print("WARN telemetry is off: connection refused\nLoaded the API key.", file=sys.stderr)
    api_key = None
    return api_key.strip() or "no credentials"


def crash_after_a_banner(agent):
    print("Welcome!", flush=True)
    crash(agent)


def die_of_a_signal(agent):
    os.kill(os.getpid(), signal.SIGUSR1)


def reject_the_key(agent):
    sys.exit("Error: invalid API key")


def miss_the_database(agent):
    with socket.socket() as bound, socket.socket() as client:
        bound.bind(("127.0.0.1", 0))
        client.connect(bound.getsockname())


def miss_the_host(agent):
    sys.exit("Error: getaddrinfo EAI_AGAIN models.invalid")


def print_help(agent):
    sys.exit("Usage: fake [options]\n  --key KEY  the API key (required)")


def leave_quietly(agent):
    sys.exit(0)


def fail_quietly(agent):
    sys.exit(3)


def greet_and_wait(agent):
    print("Type a question.", flush=True)
    time.sleep(600)


def fail_with_details(agent):
    agent.data = lambda request: {"details": "connect ECONNREFUSED 127.0.0.1:5432"}
    raise Refusal(-32603, "Internal error")


def fail_as_any_server(agent):
    raise Refusal(-32000, "The database is locked")


def ask_for_a_login(agent):
    raise Refusal(-32000, "Authentication required")


class OffersNoTools(Agent):
    def tools(self):
        return {}


class IgnoresMcp(Agent):
    def tools(self):
        return {"read_file": {"path": {"type": "string"}}}


class AsksAboutAnotherCommand(Agent):
    def run(self, arguments):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        call = {"toolCallId": "other", "rawInput": {"command": "true"}}
        self.ask("session/request_permission", {"toolCall": call, "options": options})
        return "Not allowed."


class CrashesInTheTool(Agent):
    def run(self, arguments):
        crash(self)


class ShowsNoAnswer(Agent):
    def show(self, session, message):
        pass


class DropsThePrompt(Agent):
    def complete(self, messages):
        return super().complete([{"role": "user", "content": "Hello."}])


class StartsOnlyOnce(Agent):
    def initialize(self, params):
        if os.path.exists(self.folder):
            sys.exit("Another instance holds the lock.")
        return super().initialize(params)


class CrashesAfterALoad(Agent):
    def load(self, params):
        self.prompt = crash
        return super().load(params)
