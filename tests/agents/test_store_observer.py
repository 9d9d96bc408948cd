import pytest

from acp_recovery.agents.store_observer import StoreObserver
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Recorder

FIRST, TORN = '{"turn": 1, "text": "same"}\n', '"text": "sa'
LEFT = FIRST + '{"turn": 2, ' + TORN


@pytest.mark.parametrize(
    ("left", "after", "at_end", "text", "later", "rewritten"),
    [
        (LEFT, TORN, True, LEFT + "{next}", TORN + "{next}", False),
        (LEFT, TORN, True, LEFT.removesuffix(TORN) + "mended", "mended", False),
        (LEFT, TORN, True, '{"turn": 5, "text": "same"}', '{"turn": 5, "text": "same"}', True),
        (FIRST, "", True, FIRST + "{next}", "{next}", False),
        (FIRST, "", False, FIRST + "{next}", "", False),
        (f"garbled\n{FIRST}", "garbled", False, f"header\ngarbled\n{FIRST}", "garbled", False),
        (f"garbled\n{FIRST}", "garbled", False, FIRST, FIRST, True),
        ("", "", False, FIRST, FIRST, True),
    ],
    ids=["glued", "mended", "new and alike", "cut", "removed", "moved", "dropped", "emptied"],
)
def test_what_the_agent_wrote_where_the_fault_was(tmp_path, left, after, at_end, text, later, rewritten):
    observer, recorder = StoreObserver(tmp_path), Recorder(1)
    (tmp_path / "log").write_text(left)
    observer.follow([ev.Change("log", "json-lines", "", "", [], "before", after)], at_end=at_end)
    observer.read(recorder)
    (tmp_path / "log").write_text(text)
    observer.read(recorder)

    [stored] = [event.stored for event in recorder.events if isinstance(event, ev.StoreChanged)]
    assert (stored.later, stored.rewritten) == (later, rewritten)
