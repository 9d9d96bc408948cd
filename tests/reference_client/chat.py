"""A client, its store and a fake agent, driven from plain functions."""

import asyncio

from msgspec.structs import replace

from acp_recovery.protocol.updates import ToolUpdate
from acp_recovery.reference.client import Message, Policy, RecoveringClient, SqliteStore
from reference_client.fake_agent import FakeAgent

QUICK = Policy(backoff=0, late_replay=0, turn_silence=20)


class Watched(RecoveringClient):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.shown, self.misses, self.calls = [], [], {}

    def on_update(self, update):
        self.shown.append(getattr(update, "text", ""))
        if isinstance(update, ToolUpdate):
            self.calls[update.call_id] = update.status

    def on_miss(self, reason):
        self.misses.append(reason)


class Chat:
    def __init__(self, version=1):
        self.runner, self.agent, self.store = asyncio.Runner(), FakeAgent(version), SqliteStore(":memory:")
        self.run, self.client = self.runner.run, None
        self.restart()

    def restart(self, context="", **policy):
        if self.client:
            self.run(self.client.close())
        options = {"protocol": self.agent.version, "context": context, "policy": replace(QUICK, **policy)}
        self.client = Watched(self.agent, self.store, self.store, choices=self.store, **options)

    def say(self, text):
        return self.run(self.client.turn(Message("user", text)))

    def choose(self, name, value):
        self.run(self.client.choose(name, value))

    def wipe(self):
        self.run(self.agent.crash())
        self.agent.sessions.clear()

    @property
    def prompt(self):
        return self.agent.prompts[-1][1]

    @property
    def stored(self):
        return self.run(self.store.load())

    def close(self):
        self.run(self.client.close())
        self.runner.close()
        self.store.close()
