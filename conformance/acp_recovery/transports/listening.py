"""What the transports have in common that reach an agent on a port."""

import socket
from typing import ClassVar

from acp_recovery.config.variables import fill
from acp_recovery.transports.proxy import HOST
from acp_recovery.transports.transport import Transport

# How long a server may take to notice that a client has closed its connection.
NOTICING_SECONDS = 5.0
# A server that listens may need this much more before its routes are up.
ROUTES_SECONDS = 5.0


class ListeningTransport(Transport):
    scheme: ClassVar[str]

    def variables(self) -> dict[str, str]:
        with socket.create_server((HOST, 0)) as listener:
            return {"port": str(listener.getsockname()[1])}

    def url(self, variables: dict[str, str]) -> str:
        target = self.target
        return target.url or f"{self.scheme}://{HOST}:{variables['port']}{fill(target.endpoint.path, variables)}"

    def headers(self, variables: dict[str, str]) -> dict[str, str]:
        return fill(self.target.endpoint.headers, self.target.passed | variables)
