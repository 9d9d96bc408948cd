"""The mode and the model of one of the faulty agent's sessions."""

from typing import Any

from acp_recovery.history.client_choices import read_setting
from acp_recovery.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from acp_recovery.scenario.client_steps import SettingName

DEFAULTS: dict[SettingName, str] = {"mode": "code", "model": "small"}
CHOSEN: dict[SettingName, str] = {"mode": "plan", "model": "large"}


class Settings:
    def __init__(self) -> None:
        self._values = dict(DEFAULTS)

    def change(self, method: str, params: Any) -> None:
        name, value = read_setting(method, params)
        if name not in DEFAULTS or value not in (DEFAULTS[name], CHOSEN[name]):
            raise RpcError(INVALID_PARAMS, f"{value!r} is not a value of an option {name!r}")
        self._values[name] = value

    def options(self, version: int) -> Json:
        key = "id" if version == 1 else "configId"
        options = [
            {key: name, "name": name.title(), "category": name, "type": "select", "currentValue": value}
            | {"options": _offered(name, "value")}
            for name, value in self._values.items()
        ]
        return {"configOptions": options}

    def describe(self, version: int) -> Json:
        """The settings in a response that opens a session. v1 also has the fields that came before config options."""
        if version > 1:
            return self.options(version)
        return self.options(version) | {
            "modes": {"currentModeId": self._values["mode"], "availableModes": _offered("mode", "id")},
            "models": {"currentModelId": self._values["model"], "availableModels": _offered("model", "modelId")},
        }


def _offered(name: SettingName, key: str) -> list[Json]:
    return [{key: value, "name": value.title()} for value in (DEFAULTS[name], CHOSEN[name])]
