"""The settings that the user chose, and those of the session on a connection."""

from typing import Any

from msgspec.structs import replace

from acp_recovery.protocol.settings import MODE, Setting, offered_settings


class ChoicesInMemory:
    """A `ChoiceStore` that lasts as long as the client."""

    def __init__(self) -> None:
        self._chosen: dict[str, str] = {}

    async def chosen(self) -> dict[str, str]:
        return dict(self._chosen)

    async def save_choice(self, name: str, value: str | None) -> None:
        self._chosen.pop(name, None)
        if value is not None:
            self._chosen[name] = value


class SessionSettings:
    """What the agent last said of a session's settings. They are `applied` once the user's choices have been set."""

    def __init__(self) -> None:
        self.applied = False
        self._known: dict[str, Setting] = {}

    def see(self, fields: Any) -> None:
        """Take note of the settings in a response or an update."""
        for setting in offered_settings(fields):
            self.note(setting, setting.current)

    def note(self, setting: Setting, value: str) -> None:
        # An agent may report its mode both as a mode and as an option, so the newest report goes last.
        self._known.pop(setting.name, None)
        self._known[setting.name] = replace(setting, current=value)

    def find(self, name: str) -> Setting | None:
        """The setting with this id, or else of this category. There is one mode, whatever it is called."""
        of_category = (setting for setting in reversed(self._known.values()) if setting.category == name)
        newest, by_id = next(of_category, None), self._known.get(name)
        return (newest or by_id) if name == "mode" else (by_id or newest)


def unreported(name: str, version: int) -> Setting:
    """A setting to ask for although the agent has not named it, which it need not do when it restores a session."""
    return Setting(MODE if name == "mode" and version == 1 else name, name, "", [])
