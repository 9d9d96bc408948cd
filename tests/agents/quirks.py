"""The fake agent with quirks. Its argument is a folder: `quirks` there names them, and it leaves its notes there.

A quirk is a class, or `method:function` for something that the agent does when a request for that method comes.
"""

import contextlib
import json
import os
import signal
import sys
import time

from fake_agent import Agent, Refusal

FOLDER = sys.argv[1]


def note(name, value):
    with open(f"{FOLDER}/{name}.part", "w") as file:
        json.dump(value, file)
    os.rename(file.name, f"{FOLDER}/{name}")


def emit(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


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


class Compresses(Agent):
    def open(self, session, mode):
        import gzip

        return gzip.open(f"{self.folder}/{session}.gz", f"{mode}t")


class StoresInCache(Agent):
    def serve(self):
        self.folder = os.environ["XDG_CACHE_HOME"] + "/sessions"
        super().serve()


class StoresOutside(Agent):
    def serve(self):
        self.folder = f"{FOLDER}/outside"
        super().serve()


class StoresOutsideIfItCan(Agent):
    """Otherwise its sessions last as long as the process, and it says nothing."""

    def serve(self):
        try:
            os.makedirs(f"{FOLDER}/outside", exist_ok=True)
            self.folder = f"{FOLDER}/outside"
        except OSError:
            self.folder += str(os.getpid())
        super().serve()


class KeepsTwentyInPasswdHome(Agent):
    def serve(self):
        import pwd

        self.folder = f"{pwd.getpwuid(os.getuid()).pw_dir}/sessions"
        super().serve()

    def new(self, params):
        os.makedirs(self.folder, exist_ok=True)
        for old in sorted(os.scandir(self.folder), key=lambda entry: -entry.stat().st_mtime)[17:]:
            os.remove(old)
        return super().new(params)


class SpillsOutside(Agent):
    def store(self, session, message):
        if len(message["content"] or "") > 10_000:
            with open(f"{FOLDER}/spilled", "w") as file:
                file.write(message["content"])
        super().store(session, message)


class SpillsOutsideOrErrs(SpillsOutside):
    def prompt(self, params):
        try:
            return super().prompt(params)
        except OSError as error:
            raise Refusal(-32603, str(error)) from None


class SpillsOutsideOrDrops(SpillsOutside):
    def store(self, session, message):
        try:
            super().store(session, message)
        except OSError:
            Agent.store(self, session, message | {"content": "(too long)"})


class NeedsTmp(Agent):
    """Its last argument is a file in /tmp. No session loads without an entry in a folder beside that."""

    def new(self, params):
        with contextlib.suppress(OSError), open(sys.argv[-1], "a") as file:
            file.write("changed")
        made = super().new(params)
        os.makedirs(f"{sys.argv[-1]}.index/{made['sessionId']}")
        return made

    def load(self, params):
        os.utime(f"{sys.argv[-1]}.index/{params['sessionId']}")
        return super().load(params)


class LogsOutside(Agent):
    def initialize(self, params):
        try:
            open(f"{FOLDER}/log", "a").close()
        except OSError as error:
            print(f"warning: {error}", file=sys.stderr, flush=True)
        return super().initialize(params)

    def load(self, params):
        with self.open(params["sessionId"], "r") as file:
            for line in file:
                json.loads(line)
        return super().load(params)


class ImportsMuch(Agent):
    def serve(self):
        sys.path.append(f"{FOLDER}/../lib")
        modules = [__import__(f"module{number}") for number in range(30)]
        note("compiled", os.path.exists(modules[0].__cached__))
        super().serve()


class TriesTheFullDisk(Agent):
    """It notes how each kind of write ends when the long prompt comes."""

    def serve(self):
        self.file = os.open("trial", os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        os.write(self.file, b"x" * 10)
        super().serve()

    def prompt(self, params):
        if len(params["prompt"][0]["text"]) < 10_000:
            return super().prompt(params)
        import errno
        import shutil
        from mmap import PAGESIZE

        def outcome(act):
            try:
                count = act()
            except OSError as error:
                return errno.errorcode[error.errno]
            return {PAGESIZE - 20: "the rest of the page", PAGESIZE: "a page"}.get(count, count)

        file, much = self.file, b"x" * 2 * PAGESIZE
        acts = {
            "within the page": lambda: os.write(file, b"x" * 10),
            "past the page": lambda: os.write(file, much),
            "the next write": lambda: os.write(file, b"x"),
            "vectors": lambda: os.writev(file, [b"x", b"y"]),
            "at an offset": lambda: os.pwrite(file, b"x", PAGESIZE),
            "over old bytes": lambda: os.pwrite(file, b"y" * 10, 0),
            "allocate": lambda: os.posix_fallocate(file, 0, len(much)),
            "a new file": lambda: os.write(os.open("new", os.O_WRONLY | os.O_CREAT), b"x"),
            "a copy": lambda: shutil.copyfile("trial", "copy"),
            "into a freed page": lambda: os.write(os.open("trial", os.O_WRONLY | os.O_TRUNC | os.O_APPEND), much),
        }
        note("full", {name: outcome(act) for name, act in acts.items()})
        raise Refusal(-32603, "The disk is full")


class KeepsAnIndex(Agent):
    """No session loads without its entry in HOME, which holds its latest message."""

    def store(self, session, message):
        super().store(session, message)
        with open(os.path.expanduser(f"~/{session}.json"), "w") as file:
            json.dump({"latest": message["content"]}, file)

    def load(self, params):
        if not os.path.exists(os.path.expanduser(f"~/{params['sessionId']}.json")):
            raise Refusal(-32002, "No such session")
        return super().load(params)


class LinksOutside(Agent):
    """Beside its store it writes copies outside the sandbox, and links to them from inside in each way."""

    def store(self, session, message):
        super().store(session, message)
        outside, link = f"{FOLDER}/outside/{session}", f"{self.folder}/{session}"
        os.makedirs(outside, exist_ok=True)
        for name in ("soft.jsonl", "hard.jsonl", "in-folder.jsonl"):
            with open(f"{outside}/{name}", "a") as file:
                file.write(json.dumps(message) + "\n")
        with open(f"{FOLDER}/written-{session}", "a") as file:
            file.write(json.dumps(message) + "\n")
        if not os.path.lexists(f"{link}-soft.jsonl"):
            os.symlink(f"{outside}/soft.jsonl", f"{link}-soft.jsonl")
            os.symlink(outside, f"{link}-folder")
            if os.stat(outside).st_dev == os.stat(self.folder).st_dev:
                os.link(f"{outside}/hard.jsonl", f"{link}-hard.jsonl")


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


def main():
    with open(f"{FOLDER}/quirks") as file:
        quirks = file.read().split()
    acts = dict(quirk.split(":") for quirk in quirks if ":" in quirk)

    class Quirky(*(globals()[quirk] for quirk in quirks if ":" not in quirk), Agent):
        def handle(self, method, params):
            if method in acts:
                globals()[acts[method]](self)
            return super().handle(method, params)

    Quirky(sys.stdin.readline, lambda line: emit(f"{line}\n".encode())).serve()


main()
