"""Sessions in PostgreSQL: a row for each record."""

import psycopg

# Not jsonb, which refuses a message that holds a NUL.
SCHEMA = """
    SELECT pg_advisory_xact_lock(0);
    CREATE TABLE IF NOT EXISTS records (id bigserial PRIMARY KEY, session text NOT NULL, record text);
    CREATE INDEX IF NOT EXISTS records_of_session ON records (session, id)
"""


class Database:
    def __init__(self, url: str) -> None:
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.execute(SCHEMA)

    def lock(self, session: str) -> bool:
        query = "SELECT pg_try_advisory_lock(hashtextextended(%s, 0))"
        return self.connection.execute(query, [session]).fetchone() == (True,)

    def read(self, session: str) -> list[str | None]:
        rows = self.connection.execute("SELECT record FROM records WHERE session = %s ORDER BY id", [session])
        return [record for (record,) in rows]

    def append(self, session: str, records: list[str]) -> None:
        query = "INSERT INTO records (session, record) SELECT %s, unnest(%s::text[])"
        self.connection.execute(query, [session, records])

    def delete(self, session: str) -> None:
        self.connection.execute("DELETE FROM records WHERE session = %s", [session])

    def headers(self) -> dict[str, str | None]:
        return dict(self.connection.execute("SELECT DISTINCT ON (session) session, record FROM records ORDER BY 1, id"))

    def close(self) -> None:
        # The server frees the lock of a closed connection only a moment later.
        if not self.connection.closed:
            self.connection.execute("SELECT pg_advisory_unlock_all()")
        self.connection.close()
