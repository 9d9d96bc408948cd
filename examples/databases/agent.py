"""An agent that keeps its sessions in Redis or PostgreSQL, whichever DATABASE_URL names.

    acp-recovery run --agent examples/databases/redis.toml
    acp-recovery run --agent examples/databases/postgres.toml

It is the reference agent with another store. A session is a list of records in JSON, of which the first is a header.
"""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.reference.agent.agent import Agent
from acp_recovery.reference.agent.command import main
from acp_recovery.reference.agent.store import Store, new_id
from acp_recovery.reference.agent.transcript import Transcript
from acp_recovery.reference.recovery import Chunk, ListSource, Page


def connect() -> Any:
    url = os.environ["DATABASE_URL"]
    if url.startswith("redis"):
        from redis_store import Database
    else:
        from postgres_store import Database
    return Database(url)


def parsed(text: str | bytes | None) -> Any:
    try:
        return json.loads(text or "")
    except ValueError:
        return None


class DatabaseTranscript(Transcript):
    """One session. It has a connection of its own, which holds the session's lock and ends with the process."""

    def __init__(self, session: str) -> None:
        self.session, self.database = session, connect()
        if not self.database.lock(session):
            self.close()
            raise BlockingIOError(session)
        # Each record has its position in `seq`, so one that is missing or unreadable leaves a gap, which is reported.
        self.items: list[Json] = []
        unreadable = 0
        for record in map(parsed, self.database.read(session)):
            if not isinstance(seq := dig(record, "seq"), int):
                unreadable += 1
            elif seq >= len(self.items):
                self.items += [*[{}] * (seq - len(self.items)), record]
                unreadable = 0
        self.items += [{}] * unreadable
        self.source = ListSource(self.items)

    def append(self, *items: Json) -> None:
        records = [{"seq": seq, **item} for seq, item in enumerate(items, len(self.items))]
        if records:
            self.database.append(self.session, [json.dumps(record) for record in records])
        self.items += records

    def inherit(self, parent: Any) -> None:
        self.append(*parent.items[1:])

    def find(self, field: str) -> Iterator[Json]:
        return (item for item in self.items if field in item)

    def read_page(self, cursor: str | None) -> Page:
        return self.source.read_page(cursor)

    def read_chunk(self, cursor: str) -> Chunk:
        return self.source.read_chunk(cursor)

    def delete(self) -> None:
        self.database.delete(self.session)

    def close(self) -> None:
        self.database.close()


class DatabaseStore(Store):
    def create(self, cwd: str) -> str:
        with closing(DatabaseTranscript(new_id("session"))) as transcript:
            transcript.append({"role": "note", "cwd": cwd})
            return transcript.session

    def open(self, session_id: str) -> Transcript:
        transcript = DatabaseTranscript(session_id)
        if not transcript.items:
            transcript.close()
            raise FileNotFoundError(session_id)
        return transcript

    def delete(self, session_id: str) -> None:
        with closing(DatabaseTranscript(session_id)) as transcript:
            transcript.delete()

    def sessions(self) -> list[Json]:
        with closing(connect()) as database:
            folders = {session: dig(parsed(header), "cwd") for session, header in database.headers().items()}
        return [{"sessionId": session, "cwd": cwd} for session, cwd in folders.items() if cwd]


class DatabaseAgent(Agent):
    store_class = DatabaseStore


if __name__ == "__main__":
    main(agent_class=DatabaseAgent)
