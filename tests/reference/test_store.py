import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from acp_recovery.reference.agent.store import Store
from acp_recovery.reference.recovery import Entry, Loss, Reason, Report
from reference.transcripts import events_of, message, owner, result

SAMPLE = Path(__file__).parents[2] / "fixtures/transcripts/format-1.jsonl"
DAMAGE = {
    "field-removed": lambda line: line.replace(b'"role":"user",', b""),
    "altered": lambda line: line.replace(b"two", b"tw0"),
    "cut-short": lambda line: line[: len(line) // 2] + b"\n",
    "cut-with-its-newline": lambda line: line[: len(line) // 2],
    "garbled": lambda line: b"\xff{[\n\xfe\n",
    "nuls": lambda line: line[:20] + b"\0" * 9 + line[29:],
    "zeroed": lambda line: b"\0" * len(line),
    "deleted": lambda line: b"",
}


class Saved:
    def __init__(self, folder, *items):
        self.store = Store(folder)
        self.id = self.store.create("/project")
        self.path = self.store.path_of(self.id)
        self.append(*items)

    def append(self, *items):
        transcript = self.store.open(self.id)
        transcript.append(*items)
        transcript.close()

    def change(self, index, damage):
        lines = self.path.read_bytes().splitlines(keepends=True)
        lines[index] = damage(lines[index])
        self.path.write_bytes(b"".join(lines))

    def load(self):
        """The first word of each entry, and the positions of the losses."""
        before = self.path.read_bytes()
        transcript = self.store.open(self.id)
        events = events_of(transcript)
        transcript.close()
        assert self.path.read_bytes() == before
        lost = [loss.position for event in events if isinstance(event, Report) for loss in event.losses]
        return " ".join(event.body.split()[0] for event in events if isinstance(event, Entry)), lost


def three(folder, size=10):
    return Saved(folder, *(message("user", f"{word} {'é' * size}") for word in ("one", "two", "three")))


@pytest.mark.parametrize("size", [10, 50_000, 200_000])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_line_costs_one_entry_on_every_load(tmp_path, damage, size):
    saved = three(tmp_path, size)
    assert saved.load() == ("one two three", [])
    saved.change(2, DAMAGE[damage])
    assert saved.load() == ("one three", [2])
    saved.append(message("user", "four"))
    assert saved.load() == ("one three four", [2])


def test_a_tail_torn_at_any_byte_keeps_the_rest_and_takes_new_records(tmp_path):
    saved = three(tmp_path, 1)
    whole = saved.path.read_bytes()
    for end in range(whole.rindex(b'{"seq"') + 1, len(whole) - 1):
        saved.path.write_bytes(whole[:end])
        saved.append(message("user", "four"))
        assert saved.load() == ("one two four", [3])


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        pytest.param(lambda data: data[:-1], [], id="no-final-newline"),
        pytest.param(lambda data: data + b"\0" * 4096, [4], id="nuls-at-the-end"),
        pytest.param(lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"), [], id="saved-by-an-editor"),
        pytest.param(lambda data: b"".join(line * 2 for line in data.splitlines(True)), [], id="lines-doubled"),
    ],
)
def test_changes_that_touch_no_record_lose_no_message(tmp_path, change, lost):
    saved = three(tmp_path)
    saved.path.write_bytes(change(saved.path.read_bytes()))
    saved.append(message("user", "four"))
    assert saved.load() == ("one two three four", lost)


@pytest.mark.parametrize("damage", ["cut-short", "garbled", "zeroed", "deleted"])
def test_a_damaged_header_loses_nothing(tmp_path, damage):
    saved = three(tmp_path)
    saved.change(0, DAMAGE[damage])
    assert saved.load() == ("one two three", [])


def test_a_file_with_no_good_record_loads_and_goes_on(tmp_path):
    saved = three(tmp_path)
    saved.path.write_bytes(b"?\n" * 4)
    assert saved.load() == ("", [1, 2, 3])
    saved.append(message("user", "four"))
    assert saved.load() == ("four", [1, 2, 3])


@pytest.mark.parametrize("content", [b"", b"\0" * 4096, b'{"seq":0,"ro'])
def test_a_file_with_nothing_left_is_no_session_and_can_be_deleted(tmp_path, content):
    saved = three(tmp_path)
    saved.path.write_bytes(content)
    with pytest.raises(FileNotFoundError):
        saved.load()
    assert saved.store.sessions() == []
    saved.store.delete(saved.id)
    assert not saved.path.exists()


@pytest.mark.parametrize("damage", ["cut-short", "cut-with-its-newline", "deleted"])
@pytest.mark.parametrize(("line", "expected"), [(0, ("one two three four", [])), (2, ("one three four", [2]))])
def test_a_fork_has_the_entries_and_the_losses_of_its_parent(tmp_path, damage, line, expected):
    saved = three(tmp_path)
    saved.change(line, DAMAGE[damage])
    with closing(saved.store.open(saved.id)) as parent:
        fork = saved.store.fork(parent, "/other")
    saved.store.delete(saved.id)
    saved.id, saved.path = fork, saved.store.path_of(fork)
    saved.append(message("user", "four"))
    assert saved.load() == expected
    assert [session["cwd"] for session in saved.store.sessions()] == ["/other"]


def test_a_lost_owner_takes_its_result_and_a_lost_image_is_named(tmp_path):
    saved = Saved(tmp_path, owner("a"), result("a"), message("user", "two", images=[{"type": "image"}]))
    saved.change(3, DAMAGE["altered"])
    saved.change(1, DAMAGE["deleted"])
    losses = Loss(1, Reason.BODY), Loss(2, Reason.TOOL_CALL), Loss(3, Reason.BODY)
    assert events_of(saved.store.open(saved.id)) == [Report(0, 3, losses, images_lost=True)]


def test_a_write_that_fills_the_disk_leaves_no_trace(tmp_path, monkeypatch):
    saved = three(tmp_path)
    transcript = saved.store.open(saved.id)
    write = os.write

    def fill(descriptor, data):
        write(descriptor, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fill)
        with pytest.raises(OSError, match="No space"):
            transcript.append(message("user", "refused"))
    transcript.append(message("user", "four"))
    transcript.close()
    assert saved.load() == ("one two three four", [])


def test_a_transcript_in_the_first_format_opens_whole(tmp_path):
    shutil.copy(SAMPLE, tmp_path)
    store = Store(tmp_path)
    transcript = store.open(SAMPLE.stem)
    events = events_of(transcript)
    roles = "user thought assistant tool tool assistant user assistant summary"
    assert [entry.role for entry in events] == roles.split()
    assert (events[0].body, len(events[0].images), len(events[0].links)) == ("Do the tests pass? 🙂", 1, 1)
    assert [call.input for call in events[2].tool_calls] == [{"suite": "unit"}, {"suite": "slow"}]
    assert [(entry.body, entry.is_error) for entry in events[3:5]] == [("12 passed", False), ("1 failed", True)]
    assert [note["settings"] for note in transcript.find("settings")] == [{"mode": "work", "length": "brief"}]
    assert [record["id"] for record in transcript.find("idempotencyKey")] == ["message_1"]
    assert [session["cwd"] for session in store.sessions()] == ["/project"]
