"""One line of the doctor's output."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    """A question and its answer. The answer "-" means that the check was not reached, or does not apply."""

    title: str
    answer: Literal["yes", "no", "-", "note"]
    detail: str = ""
    advice: str = ""
