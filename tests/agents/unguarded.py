"""An agent that parses its store with no guard, and sets a damaged file aside, so that only the first load fails."""

import json
import os
import sys

from fake_agent import Agent, Refusal


class Unguarded(Agent):
    def stored(self, session):
        messages = []
        with self.open(session, "r") as file:
            for line in file:
                try:
                    message = json.loads(line)
                except ValueError as error:
                    if os.environ.get("GUARDED"):
                        continue
                    os.replace(file.name, f"{file.name}.damaged")
                    raise Refusal(-32603, f"Cannot parse the store: {error}") from None
                messages += [message] if message.get("content") else []
        return messages


class SignsIn(Unguarded):
    """Stores its secrets, and loads only while they are the same."""

    def new(self, params):
        with open(os.path.expanduser("~/login"), "w") as file:
            file.write(self.login())
        return super().new(params)

    def load(self, params):
        with open(os.path.expanduser("~/login")) as file:
            if file.read() != self.login():
                raise Refusal(-32000, "Not signed in")
        return super().load(params)

    def login(self):
        return f"{os.environ['TOKEN']} {sys.argv[-1]}"


if __name__ == "__main__":
    (SignsIn if "--api-key" in sys.argv else Unguarded)(
        sys.stdin.readline, lambda line: print(line, flush=True)
    ).serve()
