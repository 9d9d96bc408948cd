"""The context that is read bit by bit is the one that a whole read gives."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.reference.agent.context_reader import ContextReader
from acp_recovery.reference.agent.store import Store
from acp_recovery.reference.recovery import rebuild_context, walk
from acp_recovery.reference.recovery.source import PAGE_BYTES
from reference.transcripts import message, owner, result

ITEMS = [
    message("user", "hello"),
    message("user", "x" * (PAGE_BYTES // 2)),
    message("assistant", "x" * PAGE_BYTES),
    message("summary", "in short"),
    owner("a"),
    owner("b"),
    result("a"),
    result("b"),
    {"role": "note"},
    b'{"seq":9,"torn',
    b"garbled\n",
]


def opened(folder):
    store = Store(Path(folder))
    return closing(store.open(store.create("/project")))


@settings(deadline=None)
@given(st.lists(st.lists(st.sampled_from(range(len(ITEMS))), max_size=3), max_size=8))
def test_it_reads_what_a_whole_read_does(writes):
    reader = ContextReader()
    with tempfile.TemporaryDirectory() as folder, opened(folder) as transcript:
        for write in writes:
            for item in map(ITEMS.__getitem__, write):
                if isinstance(item, bytes):
                    with transcript.path.open("ab") as file:
                        file.write(item)
                else:
                    transcript.append(item)
            assert reader.read(transcript) == rebuild_context(walk(transcript))


def test_old_records_are_not_decoded_again(tmp_path, monkeypatch):
    reader, lines = ContextReader(), []
    with opened(tmp_path) as transcript:
        transcript.append(owner("never-finished"), *(message("user", str(number)) for number in range(50)))
        reader.read(transcript)
        transcript.append(message("user", "new"))
        decode = transcript.decode
        monkeypatch.setattr(transcript, "decode", lambda line: lines.append(line) or decode(line))
        assert reader.read(transcript)[-1].body == "new"
    assert len(lines) == 2


def test_a_file_that_was_cut_back_is_read_again(tmp_path):
    reader = ContextReader()
    with opened(tmp_path) as transcript:
        header = transcript.path.read_bytes()
        transcript.append(message("user", "one"), message("user", "two"))
        reader.read(transcript)
        transcript.path.write_bytes(header)
        transcript.append(message("user", "three"))
        assert [entry.body for entry in reader.read(transcript)] == ["three"]


def test_a_read_that_fails_is_an_error_and_spoils_no_later_one(tmp_path):
    reader = ContextReader()
    with opened(tmp_path) as transcript:
        transcript.append(message("user", "one"))
        reader.read(transcript)
        away = transcript.path.rename(tmp_path / "away")
        with pytest.raises(RpcError, match="could not be read"):
            reader.read(transcript)
        away.rename(transcript.path)
        assert [entry.body for entry in reader.read(transcript)] == ["one"]
