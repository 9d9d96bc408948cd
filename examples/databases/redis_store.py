"""Sessions in Redis: a list for each."""

import redis


class Database:
    def __init__(self, url: str) -> None:
        self.client = redis.Redis.from_url(url, single_connection_client=True)

    def lock(self, session: str) -> bool:
        """The lock is the connection's name, which goes when the process dies. A key would outlive it."""
        name = session.encode().hex()
        self.client.client_setname(name)
        return sum(client["name"] == name for client in self.client.client_list()) == 1

    def read(self, session: str) -> list[bytes]:
        return self.client.lrange(f"session:{session}", 0, -1)

    def append(self, session: str, records: list[str]) -> None:
        self.client.rpush(f"session:{session}", *records)

    def delete(self, session: str) -> None:
        self.client.delete(f"session:{session}")

    def headers(self) -> dict[str, bytes]:
        keys = self.client.scan_iter("session:*")
        return {key.decode().removeprefix("session:"): self.client.lindex(key, 0) for key in keys}

    def close(self) -> None:
        self.client.client_setname("")
        self.client.close()
