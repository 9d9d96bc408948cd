"""What the requests for terminals and for files have in common: how they are read, and how they are refused."""

from typing import Any

import msgspec

from acp_recovery.protocol.jsonrpc import INVALID_PARAMS, RpcError

# How each refusal begins, by which it is known when an agent quotes it.
REFUSED = "acp-recovery refused"


class Refused(RpcError):
    """A request that an editor would have served, and that the suite does not."""

    def __init__(self, what: str, why: str, code: int = INVALID_PARAMS) -> None:
        super().__init__(code, f"{REFUSED} {what}: {why}.")


def read_params[T](params: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(params, shape, strict=False)
    except msgspec.ValidationError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
