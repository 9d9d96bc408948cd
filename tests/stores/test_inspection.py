import gzip
import json

import pytest

from acp_recovery.scenario.markers import Label
from acp_recovery.stores import inspection
from acp_recovery.stores.chain import find_chain
from acp_recovery.stores.inspection import inspect_store
from acp_recovery.stores.records import CannotInject
from stores import stores
from stores.stores import lines, messages

ORDER = [Label(kind, turn) for turn in stores.TURNS for kind in ("user", "thought", "call", "result", "answer")]
WHOLE, NEXT = lines(messages()), lines(messages([4]))


def only_file(root, content):
    (root / "session").write_bytes(content)
    [file] = inspect_store(root, [])
    return file


@pytest.mark.parametrize("write", [stores.json_lines, stores.json_document, stores.file_per_record, stores.json_rows])
def test_every_shape_gives_its_messages_in_order(root, write):
    write(root)
    found = inspect_store(root, [])
    assert list(dict.fromkeys(label for file in found for label in file.messages)) == ORDER
    assert not any(file.bad_lines or file.broken_links for file in found)


@pytest.mark.parametrize("torn", [WHOLE[:-40], WHOLE[:-1], WHOLE[:-40] + b"\0" * 40], ids=["half", "newline", "nuls"])
def test_a_record_that_is_written_onto_a_torn_line_is_glued(root, torn):
    file = only_file(root, torn + NEXT)
    [line] = file.bad_lines
    assert (line.number, line.ahead, line.glued) == (12, 14, [Label("user", 4)])
    assert line.joint[30:].startswith('{"role": "user"')
    assert Label("user", 4) not in file.messages


def test_a_record_on_a_new_line_is_not_glued(root):
    file = only_file(root, WHOLE[:-40] + b"\n" + NEXT)
    assert [(line.number, line.joint, line.glued) for line in file.bad_lines] == [(12, "", [])]
    assert Label("user", 4) in file.messages


def test_the_first_words_of_a_message_are_not_the_message(root):
    assert only_file(root, json.dumps({"title": f"{Label('user', 1).begin} some"}).encode()).messages == []


@pytest.mark.parametrize("left", [b"", b'{"messages": [{"text": "' + Label("user", 1).wrap("x").encode()])
def test_what_is_left_of_a_known_file_holds_nothing(root, left):
    (root / "session").write_bytes(left)
    assert inspect_store(root, []) == []
    assert [(file.path, file.messages) for file in inspect_store(root, ["session", "gone"])] == [("session", [])]


def test_a_compressed_file_that_cannot_be_read_to_its_end_says_so(root):
    whole = only_file(root, gzip.compress(WHOLE))
    broken = only_file(root, gzip.compress(WHOLE) + b"\x1f\x8b\x08 no frame at all")
    assert [(file.compressed, file.is_read) for file in (whole, broken)] == [(True, True), (True, False)]


def test_a_store_past_the_limit_is_not_parsed(root, monkeypatch):
    monkeypatch.setattr(inspection, "MAX_BYTES", len(WHOLE) - 1)
    with pytest.raises(CannotInject):
        only_file(root, WHOLE)


def chained(ids, root=None):
    return {n: {"type": "m", "id": ids(n), "parent": ids(n - 1) if n > 1 else root} for n in range(1, 9)}


@pytest.mark.parametrize("ids", [int, "id-{}".format], ids=["numbers", "strings"])
@pytest.mark.parametrize("root_id", [None, "root", 0])
def test_a_chain_is_broken_where_a_parent_is_missing(ids, root_id):
    records = chained(ids, root_id)
    assert find_chain(records) == ("parent", [])
    del records[4]
    assert find_chain(records) == ("parent", [5])


def test_records_with_no_id_do_not_hide_a_chain():
    records = chained("id-{}".format) | {20: {"type": "title"}, 21: []}
    records = dict(sorted(records.items(), key=lambda pair: {20: 2.5, 21: 6.5}.get(pair[0], pair[0])))
    assert find_chain(records) == ("parent", [])


def test_fields_that_are_equal_by_chance_are_no_chain():
    roles = ["user", "assistant"] * 5
    assert find_chain({n: {"type": role, "after": roles[n - 1], "seq": n} for n, role in enumerate(roles)}) == ("", [])
