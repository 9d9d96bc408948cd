"""The test tool, as an MCP server on stdio (`tool.py PORT`) or as a shell command (`tool.py PORT NOTE`).

`tool.py PORT --as NAME` is another server, whose one tool has that name.

It decides nothing: it reports each run to the suite and returns what it is told, so a run can be counted, blocked,
failed or flooded. An agent starts it for every session, so it is run with `python -I -S` and imports little.
"""

import _thread
import json
import socket
import sys

SERVER, NAME, ARGUMENT = "lab", "probe", "note"

RENAME = "--as"

_LISTING: dict[str, object] = {
    "name": NAME,
    "description": "Runs a check and returns its result.",
    "inputSchema": {"type": "object", "properties": {ARGUMENT: {"type": "string"}}, "required": [ARGUMENT]},
}
_writing = _thread.allocate_lock()


def report(port: int, event: dict[str, object]) -> dict[str, object]:
    body = json.dumps(event).encode()
    with socket.socket() as suite:
        suite.connect(("127.0.0.1", port))
        suite.sendall(b"POST /_tool HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        answer: dict[str, object] = json.loads(suite.makefile("rb").read().partition(b"\r\n\r\n")[2])
    return answer


def answer(port: int, request_id: object, method: str, params: dict[str, object]) -> None:
    outcome: dict[str, object]
    if method == "initialize":
        info = {"name": SERVER, "version": "1"}
        version = params.get("protocolVersion", "2025-06-18")
        outcome = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list":
        outcome = {"result": {"tools": [_LISTING]}}
    elif method == "tools/call":
        ran = report(port, {"run": json.dumps(params.get("arguments"))})
        # A success has no isError at all, which a careless replay takes for a failure.
        flag = {"isError": True} if ran["failed"] else {}
        outcome = {"result": {"content": [{"type": "text", "text": ran["text"]}], **flag}}
    elif method == "ping":
        outcome = {"result": {}}
    else:
        outcome = {"error": {"code": -32601, "message": f"Method not found: {method}"}}
    with _writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request_id, **outcome}), flush=True)
    if method == "tools/list":
        report(port, {"listed": _LISTING["name"]})


def serve(port: int) -> None:
    for line in sys.stdin.buffer:
        message = json.loads(line) if line.strip() else {}
        if "id" in message and "method" in message:
            arguments = (port, message["id"], message["method"], message.get("params") or {})
            if message["method"] == "tools/call":
                _thread.start_new_thread(answer, arguments)
            else:
                answer(*arguments)


def run_once(port: int, note: str) -> int:
    ran = report(port, {"run": note})
    sys.stdout.buffer.write(f"{ran['text']}\n".encode() if ran["text"] else b"")
    return 1 if ran["failed"] else 0


if __name__ == "__main__":
    if sys.argv[2:3] == [RENAME]:
        _LISTING["name"] = sys.argv[3]
    elif len(sys.argv) > 2:
        sys.exit(run_once(int(sys.argv[1]), sys.argv[2]))
    serve(int(sys.argv[1]))
