"""What the toy programs share. The file that TOY_MODES names says how each misbehaves."""

import json
import os
import socket

with open(os.environ["TOY_MODES"]) as file:
    MODES = set(file.read().split())


def ask(*request):
    with socket.create_connection(("127.0.0.1", int(os.environ["TOY_PORT"]))) as server:
        server.sendall(json.dumps(request).encode() + b"\n")
        return json.loads(server.makefile().readline())
