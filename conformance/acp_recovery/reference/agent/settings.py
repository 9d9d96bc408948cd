"""What the user can choose for a session. Each choice is a sentence of the system prompt."""

from acp_recovery.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError

MODE = "mode"
# The first value of each is its default.
CHOICES = {
    MODE: {"work": "Do what the user asks.", "teach": "Do what the user asks, and explain each step."},
    "length": {"normal": "Answer as fully as the question needs.", "brief": "Answer in as few words as you can."},
}


class Settings:
    def __init__(self, stored: Json) -> None:
        self.values = {
            name: stored[name] if stored.get(name) in choices else next(iter(choices))
            for name, choices in CHOICES.items()
        }

    def changed(self, name: str, value: str) -> Settings:
        if value not in CHOICES.get(name, ()):
            raise RpcError(INVALID_PARAMS, f"{value!r} is not a value of an option {name!r}")
        return Settings(self.values | {name: value})

    def instructions(self) -> str:
        return " ".join(["You are a helpful agent.", *(CHOICES[name][value] for name, value in self.values.items())])

    def describe(self, version: int) -> Json:
        """The settings as the response that opens a session has them. v1 has the mode apart; in v2 it is an option."""
        if version > 1:
            return {"configOptions": [{"configId": name, **self._option(name)} for name in CHOICES]}
        modes = [{"id": mode, "name": mode.title()} for mode in CHOICES[MODE]]
        return {
            "modes": {"currentModeId": self.values[MODE], "availableModes": modes},
            "configOptions": [{"id": name, **self._option(name)} for name in CHOICES if name != MODE],
        }

    def _option(self, name: str) -> Json:
        options = [{"value": value, "name": value.title()} for value in CHOICES[name]]
        return {"name": name.title(), "type": "select", "currentValue": self.values[name], "options": options}
