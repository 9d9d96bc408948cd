"""Signatures of thoughts. They need no state, so they hold across restarts of the model.

A signature is a digest of the thought and a digest of that digest. The second tells a signature that was never issued
from one whose thought was changed: providers treat the two differently.
"""

from base64 import b64encode
from hashlib import blake2s

_HALF = 24


def _digest(text: str) -> str:
    return b64encode(blake2s(text.encode(), digest_size=_HALF * 3 // 4).digest()).decode()


def sign(thought: str) -> str:
    digest = _digest(thought.strip())
    return digest + _digest(digest)


def was_issued(signature: str) -> bool:
    return signature[_HALF:] == _digest(signature[:_HALF])
