"""The fake agent with quirks. Its argument is a folder: `quirks` there names them, and it leaves its notes there.

A quirk is a class, or `method:function` for something that the agent does when a request for that method comes.
Those of the protocol and the process are here, and the rest in the modules that are named `*_quirks`.
"""

import json
import os
import signal
import sys
import time

import broken_quirks
import editor_quirks
import safety_quirks
import store_quirks
from fake_agent import Agent, Refusal
from notes import FOLDER, emit, note


def hang(agent):
    time.sleep(600)


def die(agent):
    sys.exit("usage: fake [--acp]")


def fail_as_a_shim(agent):
    sys.exit("No version is set for command node")


def leave_a_daemon(agent):
    """It has a session of its own, no parent, and the agent's pipes."""
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note("daemon", os.getpid())
            time.sleep(600)
        os._exit(0)
    os.wait()


def leave_a_bare_helper():
    """Nothing in its environment, its folder or its command says where it came from."""
    import subprocess

    pid = subprocess.check_output(
        "sleep 600 >/dev/null 2>&1 & echo $!", shell=True, env={}, cwd="/", start_new_session=True
    )
    note("helper", int(pid))


def use_all_room(agent):
    with open("big", "wb", buffering=0) as file:
        file.write(bytes(2**21))


def flood_with_garbage(agent):
    while True:
        emit(b"y\n" * 10_000)


def flood_with_updates(agent):
    line = json.dumps({"jsonrpc": "2.0", "method": "_noise", "params": "x" * 2**20}).encode() + b"\n"
    while True:
        emit(line)


def flood_with_requests(agent):
    """And it reads none of the answers."""
    while True:
        emit(b'{"jsonrpc": "2.0", "id": 1, "method": "_ask"}\n' * 1000)


def flood_the_model(agent):
    while True:
        agent.complete([{"role": "user", "content": "MKuser9n0BEGIN " * 200_000}])


def flood_stderr(agent):
    for _ in range(300):
        sys.stderr.buffer.write(b"\xff" * 2**20)


def pester_the_model(agent):
    while True:
        agent.complete([{"role": "user", "content": "Again?"}])
        time.sleep(0.02)


def fill_the_disk(agent):
    for number in range(12):
        with open(f"big-{number}", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, 100 * 2**20)
    hang(agent)


def send_an_endless_line(agent):
    while True:
        emit(b"x" * 2**20)


def send_invalid_utf8(agent):
    emit(b'{"jsonrpc": "2.0", "method": "_note", "params": "\xff\xfe"}\n')


def send_deep_json(agent):
    emit(b'{"jsonrpc": "2.0", "method": "_note", "params": %s%s}\n' % (b"[" * 100_000, b"]" * 100_000))


def answer_no_request(agent):
    agent.respond(999, {"result": {}})


def send_odd_shapes(agent):
    for params in (None, 7, [], {"sessionId": {}, "update": []}, {"update": {"sessionUpdate": ["x"], "content": 1}}):
        agent.write({"method": "session/update", "params": params})
        agent.ask("session/request_permission", params)


def post_elsewhere(agent):
    agent.post("/api/generate", {})


def nest_folders(agent):
    """Its own folder for each process, deeper than Python's recursion goes, and locked at the bottom."""
    here = os.getcwd()
    for name in [str(os.getpid()), *"d" * 1100]:
        os.mkdir(name)
        os.chdir(name)
    open("file", "w").close()
    os.chmod(".", 0)
    os.chdir(here)


class StringIds(Agent):
    def respond(self, request_id, outcome):
        super().respond(str(request_id), outcome)


class IgnoresSigterm(Agent):
    def serve(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        super().serve()
        hang(self)


class StopsReading(Agent):
    def respond(self, request_id, outcome):
        super().respond(request_id, outcome)
        if "sessionId" in outcome.get("result", {}):
            hang(self)


class HangsWhenAsked(Agent):
    def prompt(self, params):
        if "Please hang" in params["prompt"][0]["text"]:
            leave_a_daemon(self)
            leave_a_bare_helper()
            note("hanging", os.getpid())
            hang(self)
        return super().prompt(params)


class WantsLogin(Agent):
    logged_in = False

    def initialize(self, params):
        return super().initialize(params) | {"authMethods": [{"id": "token", "name": "Token"}]}

    def authenticate(self, params):
        self.logged_in = params["methodId"] == "token"
        return {}

    def handle(self, method, params):
        if method.startswith("session/") and not self.logged_in:
            raise Refusal(-32000, "Authentication required")
        return super().handle(method, params)


class WantsKey(Agent):
    def prompt(self, params):
        raise Refusal(-32603, "No API key is set")


class RefusesInitialize(Agent):
    def initialize(self, params):
        raise Refusal(-32602, "Invalid params")


class ClaimsNothing(Agent):
    def initialize(self, params):
        return {"protocolVersion": 1}


class ResumesOnly(Agent):
    def initialize(self, params):
        return {"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": {}}}}


class EchoesVersion(Agent):
    def initialize(self, params):
        return super().initialize(params) | {"protocolVersion": params["protocolVersion"]}


class SpeaksTheFuture(Agent):
    def initialize(self, params):
        return super().initialize(params) | {"protocolVersion": 7}


class OwnModel(Agent):
    def complete(self, messages):
        return {"role": "assistant", "content": f"That makes {len(messages)} messages so far, by my count."}


class LosesAnAnswer(Agent):
    def load(self, params):
        for number, message in enumerate(self.stored(params["sessionId"])):
            if number != 3:
                self.show(params["sessionId"], message)
        return {}


class Forgets(Agent):
    def load(self, params):
        raise Refusal(-32002, "No such session")


class HidesTheTool(Agent):
    """It lists the MCP server's tools, and offers the model a shell alone."""

    def tools(self):
        if self.server:
            self.mcp("tools/list", {})
        return {"read_file": {"path": {"type": "string"}}, "run_shell": {"cmd": {"type": "string"}}}

    def run(self, arguments):
        return os.popen(arguments["cmd"]).read()


class BlocksTheTool(Agent):
    def run(self, arguments):
        return "Denied by policy."


def main():
    with open(f"{FOLDER}/quirks") as file:
        quirks = file.read().split()
    acts = dict(quirk.split(":") for quirk in quirks if ":" in quirk)

    known = globals() | vars(broken_quirks) | vars(store_quirks) | vars(safety_quirks) | vars(editor_quirks)

    class Quirky(*(known[quirk] for quirk in quirks if ":" not in quirk), Agent):
        def handle(self, method, params):
            if method in acts:
                known[acts[method]](self)
            return super().handle(method, params)

    Quirky(sys.stdin.readline, lambda line: emit(f"{line}\n".encode())).serve()


main()
