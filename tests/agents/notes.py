"""How the fake agent tells a test what it saw, and writes raw bytes to its client."""

import json
import os
import sys

FOLDER = sys.argv[1]


def note(name, value):
    with open(f"{FOLDER}/{name}.part", "w") as file:
        json.dump(value, file)
    os.rename(file.name, f"{FOLDER}/{name}")


def emit(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
