"""The settings that a client's user chose, and what became of them in each session."""

from dataclasses import dataclass, field
from typing import Any

from acp_recovery.history import events as ev
from acp_recovery.history.events import DRIVER
from acp_recovery.protocol.jsonrpc import Json, dig

SETTERS = ("session/set_mode", "session/set_model", "session/set_config_option")


@dataclass
class SettingChange:
    """A request to the agent to change a setting."""

    at: int
    session: str
    value: Any
    accepted: bool = False


@dataclass
class Choice:
    """A setting that the user chose. `resets` has the events that told the user that it is no longer in force."""

    name: str
    value: str
    changes: list[SettingChange] = field(default_factory=list)
    resets: list[int] = field(default_factory=list)

    @property
    def first_set(self) -> SettingChange | None:
        """The request in which the choice first reached the agent."""
        return next((change for change in self.changes if change.accepted and change.value == self.value), None)

    def in_force(self, session: str, at: int) -> bool:
        values = [each.value for each in self.changes if each.accepted and each.session == session and each.at < at]
        return values[-1:] == [self.value]


def read_choices(events: list[ev.Event]) -> list[Choice]:
    choices: dict[str, Choice] = {}
    asked: dict[tuple[int, str], SettingChange] = {}
    for at, event in enumerate(events):
        if not isinstance(event, ev.Sent | ev.Received):
            continue
        message: Json = event.message
        method, params = message.get("method"), message.get("params")
        request = (event.connection, str(message.get("id")))
        if event.connection == DRIVER:
            name = str(dig(params, "setting"))
            if method == "choose":
                choices.setdefault(name, Choice(name, str(dig(params, "value"))))
            elif method == "reset" and name in choices:
                choices[name].resets.append(at)
        elif method in SETTERS:
            name, value = read_setting(str(method), params)
            if name in choices:
                asked[request] = SettingChange(at, str(dig(params, "sessionId")), value)
                choices[name].changes.append(asked[request])
        elif isinstance(event, ev.Sent) and method is None and request in asked:
            asked.pop(request).accepted = "result" in message
    return list(choices.values())


def read_setting(method: str, params: Any) -> tuple[str, Any]:
    """The setting and the value in one of the `SETTERS`. The faulty agent's options are called "mode" and "model"."""
    if method == "session/set_config_option":
        return str(dig(params, "configId")), dig(params, "value")
    name = method.removeprefix("session/set_")
    return name, dig(params, f"{name}Id")
