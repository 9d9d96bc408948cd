"""The agent's command line."""

import asyncio
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
lazy import argparse

from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.protocol.streams import PATH
from acp_recovery.reference.agent.agent import Agent
from acp_recovery.reference.agent.stdio import open_stdio
from acp_recovery.reference.agent.store import default_folder
from acp_recovery.reference.agent.streams import Connections
lazy from acp_recovery.reference.agent.server import listening  # An agent on stdio should not pay for loading it.

_PROGRAM = "acp-recovery agent"


def main(
    argv: Sequence[str] | None = None,
    *,
    agent_class: type[Agent] = Agent,
    connections_class: type[Connections] = Connections,
) -> None:
    words = sys.argv[1:] if argv is None else argv
    # Most starts have no option, and argparse is slow to load.
    store, address = _options(words) if words else (None, None)
    try:
        agent = agent_class((store or default_folder()).absolute())
        asyncio.run(_run(agent, connections_class(agent.serve), address))
    except UsageError as error:
        print(f"{_PROGRAM}: {error}", file=sys.stderr)
        sys.exit(ExitStatus.USAGE)


def _options(words: Sequence[str]) -> tuple[Path | None, tuple[str, int] | None]:
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        description="The reference ACP agent. OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL name its model.",
    )
    listen_help = (
        "serve WebSocket, and on loopback Streamable HTTP, at /acp in place of stdio "
        "(default host 127.0.0.1; there is no authentication)"
    )
    parser.add_argument("--listen", metavar="[HOST:]PORT", type=_address, help=listen_help)
    store_help = "where sessions are kept (default: acp-recovery/sessions in XDG_STATE_HOME)"
    parser.add_argument("--store", metavar="DIR", type=Path, help=store_help)
    options = parser.parse_args(words)
    return options.store, options.listen


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in a port from 0 to 65535")
    return host.strip("[]") or "127.0.0.1", int(port)


async def _run(agent: Agent, connections: Connections, address: tuple[str, int] | None) -> None:
    serving = asyncio.create_task(_listen(agent, connections, *address) if address else _serve_stdio(agent))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await serving
    finally:
        await agent.close()


async def _serve_stdio(agent: Agent) -> None:
    channel = await open_stdio()
    try:
        await agent.serve(channel)
    finally:
        await channel.close()


async def _listen(agent: Agent, connections: Connections, host: str, port: int) -> None:
    try:
        async with listening(agent.serve, connections, host, port) as port:
            address = f"{f'[{host}]' if ':' in host else host}:{port}{PATH}"
            agent.log(f"listening on http://{address} and ws://{address}")
            await asyncio.Event().wait()
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error}") from None
