"""How the model calls the test tool, under whatever name and schema the agent offers it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from acp_recovery.bundled import script_command
from acp_recovery.config.profile import ShellTool
from acp_recovery.config.variables import fill
from acp_recovery.model import tool
from acp_recovery.model.exchange import OfferedTool
from acp_recovery.model.fitting import fit
from acp_recovery.protocol.jsonrpc import Json

_MCP_NAME = re.compile(rf"(.*[^a-z0-9])?{tool.NAME}", re.IGNORECASE)


@dataclass(frozen=True)
class ToolRoute:
    """The way to the test tool: through MCP, or with `shell` through the agent's own shell tool."""

    port: int
    shell: ShellTool | None
    variables: dict[str, str]

    def find(self, offered: Sequence[OfferedTool]) -> OfferedTool | None:
        if self.shell is not None:
            return next((each for each in offered if each.name == self.shell.name), None)
        return next((each for each in offered if _MCP_NAME.fullmatch(each.name)), None)

    def arguments(self, offered: OfferedTool, note: str) -> Json:
        own: Json = {tool.ARGUMENT: note}
        if self.shell is not None:
            script = shlex.join([*script_command(tool.__file__, self.port), note])
            own = fill(self.shell.arguments, self.variables | {"script": script})
        # An agent may add a required argument of its own to any tool.
        required = fit(offered.schema, "Run the probe")
        return (required if isinstance(required, dict) else {}) | own
