import asyncio
import socket

import pytest

from acp_recovery.protocol.channel import LineChannel
from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.protocol.peer import Peer

LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    "outcome",
    [object(), "\ud800", LOOP, {(1,): 2}, RpcError(1, "Bad data.", object()), ValueError("\ud800")],
    ids=["object", "surrogate", "loop", "key", "error data", "error text"],
)
def test_an_answer_that_cannot_be_encoded_is_an_internal_error(outcome):
    class Serves(Peer):
        async def on_request(self, method, params):
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

    async def main():
        channels = [LineChannel(*await asyncio.open_connection(sock=end)) for end in socket.socketpair()]
        asks, serves = Peer(channels[0]), Serves(channels[1])
        listening = asyncio.gather(asks.listen(), serves.listen())
        with pytest.raises(RpcError, match="could not be encoded") as error:
            await asyncio.wait_for(asks.request("anything", {}), 20)
        await asyncio.gather(*(channel.close() for channel in channels), listening)
        return error.value.code

    assert asyncio.run(main()) == -32603
