"""Stores in each shape that real agents use, holding the same three turns."""

import json
import shutil
import sqlite3
from contextlib import closing

from acp_recovery.scenario.markers import Label

TURNS = (1, 2, 3)
USER, THOUGHT, CALL, RESULT, ANSWER = (Label(kind, 2) for kind in ("user", "thought", "call", "result", "answer"))


def text(kind, turn):
    return Label(kind, turn).wrap("some words, é and \u2028 too")


def messages(turns=TURNS):
    """A call has a record of its own, with its arguments as JSON in a string. Its result echoes them."""
    for turn in turns:
        arguments = json.dumps({"note": text("call", turn), "mode": "ok"})
        yield {"role": "user", "body": {"parts": [{"text": text("user", turn)}]}, "at": turn}
        yield {"role": "call", "body": {"thought": text("thought", turn), "arguments": arguments}, "at": turn}
        yield {"role": "result", "body": {"text": text("result", turn)}, "echo": arguments, "at": turn}
        yield {"role": "answer", "body": {"parts": [{"text": text("answer", turn)}]}, "at": turn}


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def json_lines(root):
    (root / "session").write_bytes(lines([{"version": 1}, *messages()]))


def json_document(root):
    (root / "session").write_text(json.dumps({"version": 1, "messages": list(messages())}, indent=2))


def nested_document(root):
    (root / "session").write_text(json.dumps({"state": json.dumps({"messages": list(messages())})}))


def file_per_record(root):
    for index, message in enumerate(messages()):
        (root / f"{index:02}").write_text(json.dumps(message, indent=2))


def killed_database(root, schema, rows):
    """As a kill leaves it: the schema and every row are in the WAL alone."""
    live = root.parent / f"{root.name}-live"
    live.mkdir()
    with closing(sqlite3.connect(live / "state")) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; {schema}")
        for table, *values in rows:
            connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
        connection.commit()
        shutil.copytree(live, root, dirs_exist_ok=True)


def json_rows(root, column="TEXT", encode=str):
    rows = [("part", None, encode(json.dumps(message))) for message in messages()]
    killed_database(root, f"CREATE TABLE part (id INTEGER PRIMARY KEY, data {column} NOT NULL)", rows)


def blob_rows(root):
    json_rows(root, "BLOB", str.encode)


def document_in_a_row(root):
    schema = "CREATE TABLE session (id TEXT PRIMARY KEY, data TEXT) WITHOUT ROWID"
    killed_database(root, schema, [("session", "s", json.dumps(list(messages())))])


def plain_rows(root, constraint="", more=""):
    schema = f"""
        CREATE TABLE messages (id INTEGER PRIMARY KEY, content TEXT {constraint});
        CREATE VIRTUAL TABLE search USING fts5(content);
        CREATE TRIGGER added AFTER INSERT ON messages
            BEGIN INSERT INTO search (rowid, content) VALUES (new.id, new.content); END;
        CREATE TRIGGER changed AFTER UPDATE ON messages
            BEGIN UPDATE search SET content = new.content WHERE rowid = new.id; END;
        {more}"""
    killed_database(root, schema, [("messages", None, text(kind, t)) for t in TURNS for kind in ("user", "answer")])


def query(root, sql):
    with closing(sqlite3.connect(root / "state")) as connection:
        return connection.execute(sql).fetchall()


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
