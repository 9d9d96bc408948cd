"""Choosing another mode and other config options for a session."""

import re

from acp_recovery.agents.connection import AgentConnection
from acp_recovery.history.recorder import Abandon
from acp_recovery.protocol.requests import Requests
from acp_recovery.protocol.settings import Setting, offered_settings


async def change_settings(connection: AgentConnection, session: str, requests: Requests) -> None:
    chosen = False
    for setting in offered_settings(connection.attached[session]):
        if others := _safe_alternatives(setting):
            # A model that is called "default" is often the next one under another name.
            value = others[:2][-1] if (setting.category, setting.current) == ("model", "default") else others[0]
            response = await connection.call(requests.set_setting(session, setting.name, value))
            chosen |= response is not None and response.get("error") is None
    if not chosen:
        raise Abandon("The agent offers no mode or config option that can be changed.", "skipped")


def _safe_alternatives(setting: Setting) -> list[str]:
    """The other values of a setting, except modes that only plan and models that are not the scripted one."""
    provider = re.match(r"[^/:]*[/:]|", setting.current)
    prefix = provider[0] if provider else ""
    others = (value for value in setting.values if value != setting.current and value.startswith(prefix))
    return [value for value in others if "plan" not in value.lower()]
