"""`send KEPT MODEL_PORT URL [HEADER...] -- [--pause] [WORD...]` repeats a kept recovery. `send.sh` runs it.

It judges nothing, and has no timeout, since the agent may be stopped in a debugger. It exits with 1 if the last request
fails or gets no answer, and with 2 if it cannot begin.
"""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from acp_recovery.agents.kept.unpack import LAYOUT, REQUESTS, read_kept
from acp_recovery.config.profile import Endpoint, Profile
from acp_recovery.config.target import Target
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation import killing
from acp_recovery.isolation.namespaces import adopt_orphans
from acp_recovery.model.exchange import ModelRequest, Refusal, Reply
from acp_recovery.model.server import Answer, Failure, ModelServer, Outcome
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import Json, RpcError, dig, encode
from acp_recovery.protocol.peer import Peer
from acp_recovery.protocol.requests import RESTORES, permission_answer
from acp_recovery.protocol.turn_end import TurnEnd
from acp_recovery.protocol.updates import read_update
from acp_recovery.text import excerpt, harmless
from acp_recovery.transports import TRANSPORTS
from acp_recovery.transports.stdio import Pipes

_LONGEST_LINE = 2000
_LONGEST_PART = 200
# Updates may follow the last response, which is itself a finding.
_LATE_SECONDS = 0.5
_A_DAY = 86_400.0


def show(sign: str, text: str) -> None:
    print(sign, harmless(excerpt(text, _LONGEST_LINE, keep_lines=True)), flush=True)


class ShowingModel:
    """Takes the place of the scripted model. It shows what it is asked, and refuses what the provider would."""

    def respond(self, dialect: str, request: ModelRequest, refusals: list[Refusal]) -> Outcome:
        show("model", f"is asked, with {len(request.tools)} tools:")
        for part in request.parts:
            show("model", f"  {part.kind}{part.call_id and f' {part.call_id}'}: {excerpt(part.text, _LONGEST_PART)}")
        if refusals:
            show("model", f"refuses: {refusals[0].reason}")
            return Failure(refusals[0].status, refusals[0].reason)
        return Answer(Reply(["Done." if request.json_schema is None else "{}"]))

    def stray(self, method: str, path: str) -> None:
        pass

    async def run_tool(self, body: Json) -> Json:
        if "run" in body:
            show("tool", f"runs with {body['run']}")
        return {"text": "Done.", "failed": False}


class ShowingClient(Peer):
    """A client that shows each message, and allows the agent nothing."""

    def __init__(self, channel: Channel, version: int) -> None:
        super().__init__(channel)
        self._turn, self._changed = TurnEnd(version), asyncio.Event()

    async def send(self, message: Json) -> None:
        show(">", encode(message).decode())
        await super().send(message)

    def on_message(self, message: Json) -> None:
        show("<", encode(message).decode())

    def on_garbage(self, data: bytes, reason: str) -> None:
        show("<", f"({reason}) {data.decode(errors='replace').rstrip()}")

    def on_notification(self, method: str, params: Any) -> None:
        self._turn.see_update(read_update(dig(params, "update"), self._turn.version))
        self._changed.set()

    async def on_request(self, method: str, params: Any) -> Any:
        if method == "session/request_permission":
            return permission_answer(params, allow=False)
        return await super().on_request(method, params)

    async def listen(self) -> None:
        await super().listen()
        self._changed.set()

    async def succeeds(self, request: Json) -> bool:
        """Send a request, and wait for its response, or for the end of its turn."""
        self._turn = TurnEnd(self._turn.version)
        try:
            self._turn.see_response({"result": await self.request(request["method"], request["params"])})
        except RpcError:
            return False
        while request["method"] == "session/prompt" and not self._turn.over:
            if self.closed.is_set():
                raise ConnectionResetError("the connection ended before the turn did")
            self._changed.clear()
            await self._changed.wait()
        return True


async def _connect(script: subprocess.Popen[bytes], url: str, headers: Sequence[str]) -> Channel:
    if not url:
        return await Pipes.of(script)
    address = urlsplit(url)
    while True:
        if script.poll() is not None:
            raise ConnectionResetError("the agent ended before it listened")
        # Another program may have the port by now, and must not get the requests.
        with suppress(psutil.Error):
            sockets = (each for process in _agent_processes(script) for each in process.net_connections())
            if any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (address.port,) for each in sockets):
                break
        await asyncio.sleep(0.1)
    endpoint = Endpoint(headers=dict(each.replace("${", "$${").split(": ", 1) for each in headers))
    profile = Profile(ws=endpoint, http=endpoint)
    target = Target(profile=profile, url=url, transport="ws" if address.scheme == "ws" else "http")
    return await TRANSPORTS[target.transport](target, Recorder(_A_DAY)).connect(None, {})


def _agent_processes(script: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """All that was started, but for the script and the `rm` with which it removes the copy."""
    found = []
    for process in killing.process_tree(os.getpid())[1:]:
        with suppress(psutil.Error):
            if process.pid != script.pid and process.name() != "rm" and killing.is_alive(process):
                found.append(process)
    return found


def _pause(script: subprocess.Popen[bytes], method: str) -> None:
    for process in _agent_processes(script):
        with suppress(psutil.Error):
            show("pid", f"{process.pid}: {excerpt(shlex.join(process.cmdline()))}")
    show("#", f"Attach a debugger, then press Enter to send {method}.")
    sys.stdin.readline()


async def _converse(script: subprocess.Popen[bytes], channel: Channel, requests: list[Json], *, pause: bool) -> int:
    client = ShowingClient(channel, requests[0]["params"]["protocolVersion"])
    client.spawn(client.listen())
    last_load = next((each for each in reversed(requests) if each["method"] in RESTORES), requests[-1])
    for request in requests:
        if pause and request is last_load:
            _pause(script, request["method"])
        succeeded = await client.succeeds(request)
    with suppress(TimeoutError):
        await asyncio.wait_for(client.closed.wait(), _LATE_SECONDS)
    show("#", f"{requests[-1]['method']} {'was answered' if succeeded else 'failed'}. The agent is now killed.")
    return 0 if succeeded else 1


def main(words: list[str]) -> int:
    split = words.index("--")
    (kept, port, url, *headers), given = words[:split], words[split + 1 :]
    pause = "--pause" in given
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # Not asyncio.run, whose handling of Ctrl-C would not end a pause.
    run = asyncio.new_event_loop().run_until_complete
    try:
        lines = read_kept(Path(kept), REQUESTS, json.loads(Path(kept, LAYOUT).read_bytes())).splitlines()
        requests = [json.loads(line) for line in lines if line.strip()]
        if not requests:
            raise ValueError(f"{REQUESTS} is empty. Run start.sh")
        if int(port):
            server = ModelServer()
            server.responder = ShowingModel()
            run(server.start(int(port)))
    except (OSError, ValueError) as error:
        show("#", f"Cannot begin: {error}")
        return 2
    command = ["/bin/sh", str(Path(kept, "start.sh")), *(word for word in given if word != "--pause")]
    adopt_orphans()
    script = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=None if url else subprocess.PIPE)
    try:
        return run(_converse(script, run(_connect(script, url, headers)), requests, pause=pause))
    except (ConnectionError, Abandon) as error:
        show("#", f"No answer: {error}")
        with suppress(subprocess.TimeoutExpired):
            script.wait(_LATE_SECONDS)
        return 1
    except KeyboardInterrupt:
        with suppress(subprocess.TimeoutExpired):
            script.wait(_LATE_SECONDS)
        return 130
    finally:
        killing.kill(_agent_processes(script))
        script.wait()


if __name__ == "__main__":
    # Connections are still open, and Python would complain of each on its way out.
    os._exit(main(sys.argv[1:]))
