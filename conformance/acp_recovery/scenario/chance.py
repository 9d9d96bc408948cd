"""Strategies for a choice with given odds."""

from functools import cache
from typing import Any

from hypothesis import strategies as st


def weighted[T](weights: dict[T, Any]) -> st.SearchStrategy[T]:
    """A choice by weight, which shrinks towards the first key."""
    return st.sampled_from([choice for choice, weight in weights.items() for _ in range(weight)])


@cache
def percent(chance: int) -> st.SearchStrategy[bool]:
    return st.integers(0, 99).map(lambda roll: roll >= 100 - chance)
