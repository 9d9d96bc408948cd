"""The test tool, as an MCP server on stdio (`tool.py PORT`) or as a shell command (`tool.py PORT NOTE`).

`tool.py PORT --as NAME` is another server, whose one tool has that name. The server speaks both eras of MCP: the
legacy one, which opens with `initialize`, and the modern one, in which each request names its version.

It decides nothing: it reports each run to the suite and returns what it is told, so a run can be counted, blocked,
failed or flooded. An agent starts it for every session, so it is run with `python -I -S` and imports little.
"""

import _socket
import _thread
import json
import sys

SERVER, NAME, ARGUMENT = "lab", "probe", "note"

RENAME = "--as"

# The newest first.
MODERN_VERSIONS = ("2026-07-28",)
LEGACY_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

_VERSIONS = [*MODERN_VERSIONS, *LEGACY_VERSIONS]
_META = "io.modelcontextprotocol/"
_INFO = {"name": SERVER, "version": "1"}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_LISTING: dict[str, object] = {
    "name": NAME,
    "description": "Runs a check and returns its result.",
    "inputSchema": {"type": "object", "properties": {ARGUMENT: {"type": "string"}}, "required": [ARGUMENT]},
}
_writing = _thread.allocate_lock()
_cancelled: set[str] = set()  # the repr of each id, which may be any JSON


class _Refusal(Exception):
    """Its arguments are the code, the message and, if there is any, the data of an error response."""


def report(port: int, event: dict[str, object]) -> dict[str, object]:
    body = json.dumps(event).encode()
    suite = _socket.socket()
    try:
        suite.connect(("127.0.0.1", port))
        suite.sendall(b"POST /_tool HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        response = b"".join(iter(lambda: suite.recv(1 << 16), b""))
    finally:
        suite.close()
    answer: dict[str, object] = json.loads(response.partition(b"\r\n\r\n")[2])
    return answer


def _object(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def _is_modern(method: str, params: dict[str, object]) -> bool:
    """Whether the request is of the modern era. Raises _Refusal for one that names its version wrongly."""
    meta = _object(params.get("_meta"))
    if method == "initialize" or (method != "server/discover" and f"{_META}protocolVersion" not in meta):
        return False
    version = meta.get(f"{_META}protocolVersion")
    if isinstance(version, str) and version not in _VERSIONS:
        raise _Refusal(-32022, "Unsupported protocol version", {"supported": _VERSIONS, "requested": version})
    if version not in _VERSIONS or not isinstance(meta.get(f"{_META}clientCapabilities"), dict):
        raise _Refusal(-32602, f"_meta must have {_META}protocolVersion and {_META}clientCapabilities")
    return version in MODERN_VERSIONS or method == "server/discover"


def _result(port: int, method: str, params: dict[str, object], *, modern: bool) -> dict[str, object]:
    if method == "initialize":
        asked = params.get("protocolVersion")
        version = asked if asked in LEGACY_VERSIONS else LEGACY_VERSIONS[0]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": _INFO}
    if method == "server/discover":
        return {"supportedVersions": _VERSIONS, "capabilities": {"tools": {}}, **_NOT_CACHED}
    if method == "tools/list":
        return {"tools": [_LISTING], **(_NOT_CACHED if modern else {})}
    if method == "tools/call":
        ran = report(port, {"run": json.dumps(params.get("arguments"))})
        # A success has no isError at all, which a careless replay takes for a failure.
        return {"content": [{"type": "text", "text": ran["text"]}], **({"isError": True} if ran["failed"] else {})}
    if method == "ping" and not modern:
        return {}
    raise _Refusal(-32601, f"Method not found: {method}")


def answer(port: int, request_id: object, method: str, params: dict[str, object]) -> None:
    try:
        modern = _is_modern(method, params)
        result = _result(port, method, params, modern=modern)
    except _Refusal as refusal:
        _respond(request_id, "error", dict(zip(("code", "message", "data"), refusal.args, strict=False)))
        return
    if not modern:
        _respond(request_id, "result", result)
    elif repr(request_id) not in _cancelled:  # The modern era forbids an answer to a cancelled request.
        _respond(request_id, "result", result | {"resultType": "complete", "_meta": {f"{_META}serverInfo": _INFO}})
    if method == "tools/list":
        report(port, {"listed": _LISTING["name"]})


def _respond(request_id: object, kind: str, body: dict[str, object]) -> None:
    with _writing:
        print(json.dumps({"jsonrpc": "2.0", "id": request_id, kind: body}), flush=True)


def serve(port: int) -> None:
    for line in sys.stdin.buffer:
        try:
            message = _object(json.loads(line)) if line.strip() else {}
        except ValueError:
            _respond(None, "error", {"code": -32700, "message": "Parse error"})
            continue
        method, params = message.get("method"), _object(message.get("params"))
        if method == "notifications/cancelled":
            _cancelled.add(repr(params.get("requestId")))
        elif "id" in message and isinstance(method, str):
            _cancelled.discard(repr(message["id"]))  # An id is free again once its request has ended.
            if method == "tools/call":
                _thread.start_new_thread(answer, (port, message["id"], method, params))
            else:
                answer(port, message["id"], method, params)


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
