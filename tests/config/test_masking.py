import base64
import json
import shlex

import pytest

from acp_recovery import bundled
from acp_recovery.config.masking import masked
from acp_recovery.config.occurrences import SHORTEST_PIECE
from acp_recovery.config.options import Config
from acp_recovery.config.profile import Endpoint, Profile, load_profile
from acp_recovery.config.target import Target
from acp_recovery.history.events import Received, Stderr
from acp_recovery.history.stored import StoredBytes
from acp_recovery.scenario.markers import Label

SECRET = "sk-Zq81mV0aTr7LwXe4Hb92KdPy6NcUf35GjS"


def test_each_piece_that_is_long_enough_is_masked_whole():
    for start in range(len(SECRET)):
        for stop in range(start + SHORTEST_PIECE, len(SECRET) + 1):
            for lead in ("<" * length for length in range(6)):
                assert masked(f"{lead}{SECRET[start:stop]}>", [SECRET]) == f"{lead}***>"


@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        ("hunter2", "hunter2, hunter2hunter2, hunter", "***, ******, hunter"),
        ('pa"ss/wörd', json.dumps('pa"ss/wörd') + " pa%22ss/w%C3%B6rd", '"***" ***'),
        ("first-1\nsecond-2", "> second-2", "> ***"),
        ("1", "turn 1", "turn 1"),
        ("abc1", "abc1 ['--password', 'abc1'] PASSWORD=abc1", "abc1 ['--password', '***'] PASSWORD=***"),
        ("correct-horse-staple", "text correct horse staple", "text ***"),
        ("orchard", f"orchard {Label('user', 1).wrap('an orchard')}", "*** MKuser1n0BEGIN an orchard MKuser1n0END"),
        ("open4sesame9", "key open4sesam… open4 sesame9", "key ***… open4 sesame9"),
        ("open4sesame9", "open4[500 characters, checksum 0a1b2c3d]ame9", "***[500 characters, checksum 0a1b2c3d]***"),
        ("answer", "MKanswer1n0BEGIN", "MKanswer1n0BEGIN"),
        (SECRET, Label("user", 1).wrap(SECRET), "MKuser1n0BEGIN *** MKuser1n0END"),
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
    ws = Endpoint(headers={"Authorization": "Bearer aaaaa1", "Cookie": "a=bbbbb2; b=ccccc3"})
    target = Target(profile=Profile(ws=ws), url="ws://me:ddddd%34@127.0.0.1/acp?key=eeeee5")
    assert masked("aaaaa1 bbbbb2 ccccc3 ddddd4 eeeee5 bWU6ZGRkZGQ0", target.secrets) == " ".join(["***"] * 6)


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_base64_is_masked_wherever_the_secret_starts(before):
    assert len(masked(base64.b64encode(f"{before}{SECRET}.".encode()).decode(), [SECRET])) <= 12


def chunk(text, session="s", kind="agent_message_chunk", **ids):
    update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **ids}
    return Received(connection=1, message={"params": {"sessionId": session, "update": update}})


@pytest.mark.parametrize("width", [1, 4, 13])
@pytest.mark.parametrize("between", [None, {"session": "t"}, {"kind": "agent_thought_chunk"}, {"messageId": "n"}])
def test_a_streamed_secret_is_masked_whatever_comes_between_its_chunks(width, between):
    text = f"Signed in with {SECRET}."
    chunks = [chunk(text[at : at + width], messageId="m") for at in range(0, len(text), width)]
    others = [] if between is None else [chunk("noise", **{"messageId": "m"} | between)]
    events = masked([event for each in chunks for event in (each, *others)], [SECRET])
    texts = [event.message["params"]["update"]["content"]["text"] for event in events]
    assert "".join(texts[:: 1 + len(others)]) == "Signed in with ***."
    assert texts.count("noise") == len(others) * len(chunks)


def test_stderr_is_joined_too():
    events = [Stderr(process=process, text=letter) for letter in SECRET for process in (1, 2)]
    assert "".join(event.text for event in masked(events, [SECRET])) == "******"


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "%s"],
        ["--api-key=%s"],
        ["--apiKey", "%s"],
        ["-token", "%s"],
        ["--github-token=%s"],
        ["--client-secret", "%s"],
        ["--db-pass", "%s"],
        ["--key", "%s"],
        ["OPENAI_API_KEY=%s"],
        ["PGPASSWORD=%s"],
        ["--env", "TOKEN=%s"],
        ["-c", 'provider.api_key="%s"'],
        ["--config", '{"apiKey":"%s","depth":3}'],
        ["--header", "Authorization: Bearer %s"],
        ["-H", "X-Api-Key: %s"],
        ["--db", "postgres://me:%s@localhost/db"],
        ["--url=https://localhost/v1?key=%s&a=b"],
        ["-c", "exec agent --password %s --acp"],
    ],
)
@pytest.mark.parametrize("value", ["open4sesame", "abc1"])
def test_the_command_shows_where_a_secret_goes(words, value):
    command = ["agent", *(word.replace("%s", value) for word in words)]
    shown = shlex.split(Config(command=command).command_line())
    assert shown == ["acp-recovery", "run", "--", "agent", *(word.replace("%s", "***") for word in words)]


@pytest.mark.parametrize("word", [SECRET, "ghp_Zq81mV0aTr7LwXe4", "9f86d081884c7d659a2feaa0c55ad015", "two words"])
def test_a_key_is_known_by_its_name_or_by_its_form(word):
    option = "--password" if " " in word else "-k"
    line = Config(command=["agent", option, word], previous=shlex.join(["old", option, word])).command_line()
    assert (word in line, line.count("***")) == (False, 2)


def test_settings_are_not_taken_for_secrets():
    command = [
        "agent",
        "--max-tokens",
        "1000000",
        "--tokenizer",
        "cl100k_base",
        "--key-file",
        "key.pem",
        "--auth",
        "oauth",
    ]
    command += ["--no-auth", "serving", "--hotkey", "control-k", "--token", "--verbose", "--key", __file__]
    command += ["--model", "claude-sonnet-4-5-20250929", "--token=${home}/token", "ssh://git@localhost/repository"]
    assert Config(command=command).command_line() == shlex.join(["acp-recovery", "run", "--", *command])


@pytest.mark.parametrize("name", bundled.names_in(bundled.PROFILES))
def test_no_bundled_profile_seems_to_hold_a_secret(name):
    assert list(filter(None, Target(profile=load_profile(name)).secrets)) == []


def test_a_profile_can_hold_secrets_too():
    env = {"MY_API_KEY": "aaaaa1", "OTHER_KEY": "dummy-key", "MODE": "careful"}
    profile = Profile(command=("agent", "--token", "bbbbb2"), env=env, files={"a.toml": 'api_key = "ccccc3"'})
    text = "aaaaa1 bbbbb2 ccccc3 dummy-key careful"
    assert masked(text, Target(profile=profile).secrets) == "*** *** *** dummy-key careful"


def test_a_secret_that_a_stretch_of_the_store_cuts_is_masked():
    stored = StoredBytes("log", "line 2", 'sesame9z", "a": 1', '"key": "open4ses', '"key": "open4ses{"b": 2}')
    assert masked(stored, ["open4sesame9z"]) == StoredBytes(
        "log", "line 2", '***", "a": 1', '"key": "***', '"key": "***{"b": 2}'
    )
