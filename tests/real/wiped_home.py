"""Two turns of the reference client, with the agent's HOME wiped between them: `wiped_home.py PROFILE FOLDER`.

It prints the session and the model's context of each turn. It is a program because it enters the sandbox's namespaces.
"""

import asyncio
import json
import sys
from pathlib import Path

from acp_recovery.config.install import search_path
from acp_recovery.config.paths import resolve_command
from acp_recovery.config.profile import load_profile
from acp_recovery.config.variables import fill
from acp_recovery.isolation.killing import kill_descendants
from acp_recovery.isolation.namespaces import enter_namespaces
from acp_recovery.isolation.sandbox import Sandbox, model_variables
from acp_recovery.model.exchange import Reply
from acp_recovery.model.server import Answer, ModelServer
from acp_recovery.reference.client import Message, Policy, RecoveringClient, SqliteStore, Stdio

TURNS = {"We use port 8443. Pick a host.": "I pick heron-7.", "Which port and which host?": "As agreed."}


class Model:
    def __init__(self, answer):
        self.answer, self.contexts = answer, []

    def respond(self, dialect, request, refusals):
        # A request with no tools is a side request, such as for a title.
        if not request.tools:
            return Answer(Reply(["A title"]))
        self.contexts.append("\n".join(part.text for part in request.parts))
        return Answer(Reply([self.answer]))

    def stray(self, method, path):
        pass


async def converse(profile, sandbox):
    server = ModelServer()
    await server.start()
    variables = {"model_url": server.url, "home": sandbox.home, "cwd": sandbox.cwd}
    path = search_path(profile.install, may_install=False, say=print)
    env = sandbox.environment(path, None) | model_variables(server.url) | fill(profile.env, variables)
    agent = Stdio(resolve_command(profile.command, base=sandbox.cwd, search_path=path), sandbox.cwd, env)
    turns = []
    with SqliteStore(":memory:") as store:
        for question, answer in TURNS.items():
            sandbox.reset(fill(profile.files, variables))
            model = server.responder = Model(answer)
            async with RecoveringClient(
                agent, store, store, cwd=sandbox.cwd, policy=Policy(setup_silence=120)
            ) as client:
                reply = await client.turn(Message("user", question))
            kill_descendants()
            turns.append({"session": reply.session_id, "context": model.contexts[0]})
    await server.close()
    return turns


if __name__ == "__main__":
    box = Sandbox(Path(sys.argv[2]), mount=enter_namespaces(network=False).mounts)
    try:
        print(json.dumps(asyncio.run(converse(load_profile(sys.argv[1]), box))))
    finally:
        kill_descendants()
