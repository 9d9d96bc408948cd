import json

import pytest

from acp_recovery.config.masking import SHORTEST_PIECE, masked
from acp_recovery.config.profile import Profile, WebSocket
from acp_recovery.config.target import Target
from acp_recovery.history.events import Received

SECRET = "sk-Zq81mV0aTr7LwXe4Hb92KdPy6NcUf35GjS"


def test_each_piece_that_is_long_enough_is_masked_whole():
    for start in range(len(SECRET)):
        for stop in range(start + SHORTEST_PIECE, len(SECRET) + 1):
            assert masked(f"<{SECRET[start:stop]}>", [SECRET]) == "<***>"


@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        ("hunter2", "hunter2, hunter2hunter2, hunter", "***, ******, hunter"),
        ('pa"ss/wörd', json.dumps('pa"ss/wörd') + " pa%22ss/w%C3%B6rd", '"***" ***'),
        ("first-1\nsecond-2", "> second-2", "> ***"),
        ("1", "turn 1", "turn 1"),
    ],
)
def test_forms_of_a_secret(secret, text, expected):
    assert masked(text, [secret]) == expected


def test_a_value_that_is_a_word_of_the_protocol_changes_no_message():
    event = Received(connection=1, message={"status": "completed", "text": "completed", SECRET: [SECRET]})
    assert masked(event, ["completed", "status", SECRET]).message == {
        "status": "completed",
        "text": "***",
        "***": ["***"],
    }


def test_the_parts_of_headers_and_of_a_url_are_secrets():
    ws = WebSocket(headers={"Authorization": "Bearer aaaaa1", "Cookie": "a=bbbbb2; b=ccccc3"})
    target = Target(profile=Profile(ws=ws), url="ws://me:ddddd%34@127.0.0.1/acp?key=eeeee5")
    assert masked("aaaaa1 bbbbb2 ccccc3 ddddd4 eeeee5 bWU6ZGRkZGQ0", target.secrets) == " ".join(["***"] * 6)
