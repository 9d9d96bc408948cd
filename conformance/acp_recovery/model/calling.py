"""How the model calls the test tool and the agent's own tools, under whatever name and schema they are offered."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from acp_recovery.bundled import script_command
from acp_recovery.config.profile import OwnTool
from acp_recovery.config.variables import fill
from acp_recovery.model import tool
from acp_recovery.model.exchange import OfferedTool
from acp_recovery.model.fitting import fit
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.scenario.servers import is_named


@dataclass(frozen=True)
class ToolRoute:
    """The way to the test tool: through MCP, or with `shell` through the agent's own shell tool."""

    port: int
    shell: OwnTool | None
    variables: dict[str, str]

    @property
    def command(self) -> list[str]:
        """The command that runs the test tool, up to its note."""
        return script_command(tool.__file__, self.port)

    def find(self, offered: Sequence[OfferedTool]) -> OfferedTool | None:
        if self.shell is not None:
            return find_own(self.shell, offered)
        return next((each for each in offered if is_named(each.name, tool.NAME)), None)

    def arguments(self, offered: OfferedTool, note: str) -> Json:
        own: Json = {tool.ARGUMENT: note}
        if self.shell is not None:
            script = shlex.join([*self.command, note])
            own = fill(self.shell.arguments, self.variables | {"script": script})
        return _completed(offered, own)

    def own_arguments(self, own: OwnTool, offered: OfferedTool, text: str) -> Json:
        """The arguments of the subagent's tool or of the plan's."""
        return _completed(offered, fill(own.arguments, self.variables | {"prompt": text, "text": text}))


def find_own(own: OwnTool, offered: Sequence[OfferedTool]) -> OfferedTool | None:
    return next((each for each in offered if each.name == own.name), None)


def _completed(offered: OfferedTool, arguments: Json) -> Json:
    # An agent may add a required argument of its own to any tool.
    required = fit(offered.schema, "Run the probe")
    return (required if isinstance(required, dict) else {}) | arguments
