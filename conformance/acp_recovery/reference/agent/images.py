"""Images that the provider refuses. One of them would fail every later request, so the model gets a note instead."""

from collections.abc import Collection, Sequence
lazy from hashlib import sha256  # Only a session with images needs it.

from msgspec.structs import replace

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.reference.agent.model import ImageRefused, Model
from acp_recovery.reference.recovery import Entry

LEFT_OUT = "[An image is left out here, because the model's provider refused it.]"


async def find_refused(model: Model, context: Sequence[Entry]) -> list[str]:
    """The digest of each image that is refused. A refusal does not say which it means, so each is sent alone."""
    refused = []
    for digest, image in {_digest(image): image for entry in context for image in entry.images}.items():
        try:
            await model.answer("You check images.", [Entry("check", "user", "Answer with OK.", images=(image,))])
        except ImageRefused:
            refused.append(digest)
    return refused


def without_refused(entry: Entry, refused: Collection[str]) -> Entry:
    kept = tuple(image for image in entry.images if _digest(image) not in refused)
    return entry if len(kept) == len(entry.images) else replace(entry, body=f"{entry.body}\n{LEFT_OUT}", images=kept)


def _digest(image: Json) -> str:
    return sha256(f"{image['mimeType']},{image['data']}".encode()).hexdigest()
