"""The content of a turn's prompt."""

import base64

from acp_recovery.agents.controller import Launch
from acp_recovery.model.images import png
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import Capabilities, text_block
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.texts import LINK_NAME, LINK_TEXT, TurnTexts

_OWN_MODEL_PROMPT = "Reply with one short sentence of your own about the number {}. Use no tools, and quote nothing."


def prompt_blocks(texts: TurnTexts, launch: Launch, can: Capabilities) -> list[Json]:
    """The blocks of the prompt. If one is a link, its file is written."""
    step = texts.step
    own = launch.target.model == "own" and not (step.prompt or step.prompt_size)
    prompt = Label("user", texts.number).wrap(_OWN_MODEL_PROMPT.format(texts.number)) if own else texts.prompt()
    blocks = [text_block(prompt)]
    for kind in ("image", "huge-image"):
        if kind in step.attach and can.images:
            data = base64.b64encode(png(huge=kind == "huge-image")).decode()
            blocks.append({"type": "image", "mimeType": "image/png", "data": data})
    if "link" in step.attach:
        notes = launch.sandbox.cwd / LINK_NAME
        notes.unlink(missing_ok=True)  # the agent may have left a link by that name
        notes.write_text(f"{LINK_TEXT}\n")
        blocks.append({"type": "resource_link", "name": notes.name, "uri": notes.as_uri()})
    return blocks
