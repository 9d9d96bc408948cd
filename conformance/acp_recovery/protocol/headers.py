"""The headers that a client sends to one server: its own, and the cookies that the server has set."""

from collections.abc import Iterable, Mapping


class Headers:
    def __init__(self, own: Mapping[str, str]) -> None:
        self._own = {name: value for name, value in own.items() if name.lower() != "cookie"}
        self._cookies: dict[str, str] = {}
        for name in own.keys() - self._own.keys():
            self.keep_cookies(own[name].split(";"))

    def to_send(self) -> dict[str, str]:
        cookies = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        return self._own | ({"Cookie": cookies} if cookies else {})

    def keep_cookies(self, set_cookie_lines: Iterable[str]) -> None:
        # Not http.cookies, which drops a cookie for an attribute that it does not know, such as Partitioned.
        for line in set_cookie_lines:
            name, equals, value = line.partition(";")[0].partition("=")
            if equals:
                self._cookies[name.strip()] = value.strip()
