"""The marked texts of one turn: what the user, the model and the tool say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random

from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import Turn

_WORDS = (  # noqa: SIM905
    "amber anchor basket bridge candle cedar cloud copper daisy delta ember fable field garden harbor island "
    "juniper kettle lantern maple meadow needle ocean orchard pebble quartz river saddle timber valley willow zephyr"
).split()
# Of two, three and four bytes, so that nearly every cut by bytes splits one.
_WIDE = "éñжшδλ山川海森風雨😀🌲🌊🚀"
# Each is two units of UTF-16, so every other cut by units splits one.
_EMOJI = [chr(code) for code in range(0x1F400, 0x1F440)]
_USUAL = {
    "user": "Please carry on with the task.",
    "answer": "That part is done.",
    "result": "The probe has run.",
    "remark": "I will run the probe.",
}
# It follows each usual text, so that there are lines, indentation, quotes and markup to lose.
BODY = """

> A "quoted" line, with <b> & *stars*.

```py
if done:
    print('a\\b')
```"""
OWN_TEXT = "\n".join([*_USUAL.values(), BODY, " ".join(_WORDS)])
# The file that a prompt links to.
LINK_NAME, LINK_TEXT = "notes.txt", "Notes on the task."
# Stands in the arguments of each call that is not owed, such as one of the agent's own tools, with the number of the
# turn. It is no marker, as no rule knows where an agent should show those words.
TASK = re.compile(r"MKtask(\d{1,6})END")


@dataclass(frozen=True)
class Call:
    label: Label
    succeeds: bool

    @property
    def argument(self) -> str:
        return self.label.wrap("check")


@dataclass(frozen=True)
class TurnTexts:
    """The texts of a turn. Replies count from 0: one for each list of calls, and a last one with the answer.

    Between its markers a text is the same, whatever number the scenario's `first_turn` has.
    """

    number: int
    step: Turn
    seed: int = 0
    first_turn: int = 1

    @property
    def last_reply(self) -> int:
        return len(self.step.tools)

    @property
    def answer(self) -> Label:
        return Label("answer", self.number, self.last_reply)

    def prompt(self) -> str:
        return self._text(Label("user", self.number), self.step.prompt, "user", self.step.prompt_size)

    def task(self) -> str:
        return f"Run the probe for MKtask{self.number}END and report back."

    def thought(self, reply: int) -> str:
        return Label("thought", self.number, reply).wrap(self.step.thought) if self.step.thought else ""

    def says(self, reply: int) -> str:
        label = Label("answer", self.number, reply)
        if reply < self.last_reply:
            return "" if self.step.silent else self._text(label, "", "remark", self.step.remark_size)
        return self._text(label, self.step.answer, "answer", self.step.answer_size)

    def calls(self) -> list[list[Call]]:
        parts = count()
        return [
            [Call(Label("call", self.number, next(parts)), outcome == "ok") for outcome in parallel]
            for parallel in self.step.tools
        ]

    def result(self, call: Label) -> str:
        return self._text(call._replace(kind="result"), self.step.result, "result", self.step.result_size)

    def _text(self, label: Label, given: str, kind: str, size: int) -> str:
        alone = label._replace(turn=label.turn - self.first_turn + 1)
        if self.step.emoji and size:
            # One character more at each end moves a cut from either end by one unit.
            shift = "." * (self.step.emoji == "odd")
            emoji = Random(f"{self.seed}{alone.begin}").choices(_EMOJI, k=(size - len(alone.wrap(given))) // 4)
            return label.wrap(f"{given}{shift}{''.join(emoji)}{shift}")
        # A long run of turns stays small, so that its length alone is put to the test.
        text = given or _USUAL[kind] + ("" if size or self.step.repeat > 1 else BODY)
        missing = size - len(alone.wrap(text).encode())
        if missing <= 0:
            return label.wrap(text)
        filler = "".join(_filler(Random(f"{self.seed}{alone.begin}"), missing, wide=self.step.wide))
        return label.wrap(text + filler.encode()[:missing].decode(errors="ignore"))


def _filler(random: Random, size: int, *, wide: bool) -> Iterator[str]:
    # No line repeats: agents stop a model that seems to be in a loop.
    while size > 0:
        line = "\n" + ("".join(random.choices(_WIDE, k=40)) if wide else " ".join(random.choices(_WORDS, k=14)))
        size -= len(line.encode())
        yield line


def chunked(text: str) -> list[str]:
    """How the model streams a text: a few chunks, of which the first and the last are the markers."""
    if not text:
        return []
    begin, _, rest = text.partition(" ")
    body, _, end = rest.rpartition(" ")
    width = max(len(body) // (3 if len(body) < 1000 else 16) + 1, 1)
    return [f"{begin} ", *(body[start : start + width] for start in range(0, len(body), width)), f" {end}"]
