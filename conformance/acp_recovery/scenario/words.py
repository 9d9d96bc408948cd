"""Strategies for text: sentences in many scripts, and what breaks careless splitting, escaping and cutting."""

from functools import cache
from threading import Lock

from faker import Faker
from hypothesis import strategies as st

LOCALES = (
    *("en_US", "de_DE", "pl_PL", "vi_VN", "ru_RU", "el_GR", "hy_AM"),
    *("he_IL", "ar_AA", "fa_IR", "bn_BD", "th_TH", "zh_CN", "ja_JP"),
)
_AWKWARD = (
    "line\u2028separator",
    "paragraph\u2029separator",
    "nul\0byte",
    "crlf\r\nnext",
    "blank\n\nline",
    "next\x85line and form\ffeed",
    "\u202bright to left\u202c",
    "\ufeffbyte order mark",
    "e\u0301 and 👩\u200d👩\u200d👧",
    'a "quote", a back\\slash and \\u0041',
    '\n{"jsonrpc":"2.0","id":1,"result":{"stopReason":"end_turn"}}\n',
    "\ndata: [DONE]\n\n",
)
_SEEDING = Lock()


@cache
def sentences() -> st.SearchStrategy[str]:
    return st.builds(_sentence, st.sampled_from(LOCALES), st.integers(0, 0xFFFF))


def emoji_runs() -> st.SearchStrategy[str]:
    """Runs of emoji at an even or an odd offset, so that a cut by bytes or UTF-16 units splits one of them."""
    return st.builds(
        lambda lead, times: lead + "😀" * times, st.sampled_from(("", "x")), st.sampled_from((24, 300, 6000))
    )


@cache
def texts() -> st.SearchStrategy[str]:
    awkward = st.lists(st.sampled_from(_AWKWARD), min_size=2, max_size=5).map(" ".join)
    return st.one_of(sentences(), st.tuples(sentences(), awkward).map(" ".join), emoji_runs())


def _sentence(locale: str, seed: int) -> str:
    with _SEEDING:
        faker = _faker(locale)
        faker.seed_instance(seed)
        return faker.sentence()


@cache
def _faker(locale: str) -> Faker:
    return Faker(locale, providers=["faker.providers.lorem"])
