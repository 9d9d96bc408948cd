"""The agent's process, as a client sees it (`relay.py PORT`). It joins its stdio to the suite, and dies when told to.

The agent itself lives in the suite, where its sessions and its faults outlive this process. A client may start it for
every turn, so it is run with `python -I -S` and imports little.
"""

import _socket
import _thread
import os
import sys

_SIGKILL = 9


def _copy(source: int, target: int) -> None:
    try:
        while data := memoryview(os.read(source, 1 << 16)):
            while data:
                data = data[os.write(target, data) :]
    except OSError:
        return


def relay(port: int) -> None:
    suite = _socket.socket()
    suite.connect(("127.0.0.1", port))
    suite.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)

    def until_input_ends() -> None:
        _copy(0, suite.fileno())
        os._exit(0)

    # Node gives its children sockets that may not block.
    for descriptor in (0, 1):
        os.set_blocking(descriptor, True)
    _thread.start_new_thread(until_input_ends, ())
    _copy(suite.fileno(), 1)
    os.kill(os.getpid(), _SIGKILL)


if __name__ == "__main__":
    relay(int(sys.argv[1]))
