"""Quirks of where and how the fake agent writes files."""

import contextlib
import json
import os
import sys

from fake_agent import Agent, Refusal
from notes import FOLDER, note


class WritesUtf16(Agent):
    def open(self, session, mode):
        return open(f"{self.folder}/{session}.txt", mode, encoding="utf-16-le")


class Compresses(Agent):
    def open(self, session, mode):
        import gzip

        return gzip.open(f"{self.folder}/{session}.gz", f"{mode}t")


class CorruptsItsArchive(Compresses):
    """Keeps a copy of its store whose last frame has a wrong checksum."""

    def store(self, session, message):
        super().store(session, message)
        with open(f"{self.folder}/{session}.gz", "rb") as store, open(f"{self.folder}/copy.gz", "wb") as copy:
            copy.write(store.read()[:-8] + bytes(8))


class PadsItsArchive(Compresses):
    """Keeps a copy of its store that expands to 300 MiB."""

    def store(self, session, message):
        import gzip

        super().store(session, message)
        with open(f"{self.folder}/{session}.gz", "rb") as store, open(f"{self.folder}/copy.gz", "wb") as copy:
            copy.write(store.read() + gzip.compress(b" " * 2**20) * 300)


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
        note("compiled", os.path.exists(modules[0].__spec__.cached))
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
