"""ACP on the stdin and stdout of the agent's process."""

import asyncio
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from acp_recovery.bundled import script_command
from acp_recovery.faults import TransportFault
from acp_recovery.isolation.process import Process
from acp_recovery.protocol.channel import LineChannel
from acp_recovery.protocol.jsonrpc import MAX_MESSAGE_BYTES, Json
from acp_recovery.transports import relay
from acp_recovery.transports.transport import Accept, BreakableChannel, Transport


class Pipes(BreakableChannel):
    def __init__(self, channel: LineChannel, output: asyncio.ReadTransport) -> None:
        super().__init__(channel)
        self._input, self._output = channel.writer, output

    @classmethod
    async def of(cls, process: subprocess.Popen[bytes]) -> Pipes:
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(limit=MAX_MESSAGE_BYTES)
        output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), process.stdout)
        pipe, flow = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), process.stdin
        )
        return cls(LineChannel(reader, asyncio.StreamWriter(pipe, flow, None, loop)), output)

    def pause(self) -> None:
        super().pause()
        self._output.pause_reading()

    def resume(self) -> None:
        super().resume()
        self._output.resume_reading()

    async def close(self) -> None:
        self._input.close()

    async def cut(self, data: bytes) -> None:
        self._input.write(data[: len(data) // 2])
        self._input.close()

    async def drop(self, fault: TransportFault) -> None:
        if fault != "drop-stdin":
            self._output.close()
        if fault != "drop-stdout":
            self._input.close()

    def discard(self) -> None:
        self._output.close()
        if not self._input.is_closing() or self._input.transport.get_write_buffer_size():
            self._input.transport.abort()


class Stdio(Transport):
    advice = "Check that the command speaks ACP on stdin and stdout."
    agent_death = "kill"

    async def connect(self, process: Process | None, variables: dict[str, str]) -> Pipes:
        assert process is not None
        return await Pipes.of(process.popen)

    @staticmethod
    @asynccontextmanager
    async def serve(accept: Accept) -> AsyncIterator[Json]:
        async def accept_relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            def end() -> None:
                # The relay passes on what was written, and then dies. Its death is what ends the other direction.
                with suppress(OSError):
                    writer.write_eof()

            try:
                await accept(LineChannel(reader, writer), end)
            finally:
                writer.transport.abort()

        with closing(await asyncio.start_server(accept_relay, "127.0.0.1", 0, limit=MAX_MESSAGE_BYTES)) as server:
            yield {"command": script_command(relay.__file__, server.sockets[0].getsockname()[1])}
