"""`toy_server.py PORT FOLDER` keeps lists of texts in memory. It logs each write as JSON Lines, as a store would."""

import ctypes
import json
import mmap
import os
import signal
import socket
import sys
import time

from toy_client import MODES

port, folder = int(sys.argv[1]), sys.argv[2]
print("toy: starting", file=sys.stderr, flush=True)
if "exits" in MODES:
    sys.exit("toy: bad configuration")
if "daemon" in MODES and os.fork():
    sys.exit(0)
if "shares-memory" in MODES:
    libc = ctypes.CDLL(None)
    libc.shmat(libc.shmget(0, int(os.environ["TOY_BYTES"]), 0o600), None, 0)
    with open(f"/dev/shm/toy-{os.environ['TOY_BYTES']}-{port}", "w+b") as file:
        file.truncate(1)
        mapped = mmap.mmap(file.fileno(), 1)
if "never-listens" in MODES:
    time.sleep(600)

lists, warming_up = {}, 3 * ("warms-up" in MODES)
log = f"{os.environ['TOY_OUTSIDE'] if 'persists-outside' in MODES else folder}/appendonly.jsonl"
if os.path.exists(log):
    with open(log) as file:
        for key, text in map(json.loads, file):
            lists.setdefault(key, []).append(text)

# It closes first and has no SO_REUSEADDR, so it cannot listen twice on one port.
listener = socket.socket()
listener.bind(("127.0.0.1", port))
listener.listen()
while True:
    with listener.accept()[0] as client:
        verb, *arguments = json.loads(client.makefile().readline() or '["probe"]')
        if verb == "probe":
            continue
        if warming_up:
            warming_up -= 1
            continue
        if verb == "append":
            if "Please die" in arguments[1]:
                sys.exit("toy: out of memory")
            if "Please freeze" in arguments[1]:
                os.kill(os.getpid(), signal.SIGSTOP)
            lists.setdefault(arguments[0], []).append(arguments[1])
            with open(log, "a") as file:
                file.write(json.dumps(arguments) + "\n")
        elif verb == "replace":
            lists = arguments[0]
        client.sendall(json.dumps(lists).encode() + b"\n")
