"""What to change, for each thing that the evidence can show. It takes the place of a rule's general `fix`."""

EACH_LINE = (
    "Parse each line by itself, and catch its error there: report the loss, and go on with the next line. "
    "Do so wherever the file is read, also for session/list."
)
EACH_ROW = "Do the same for each row."
END_THE_LINE = (
    "Before you append, look at the file's last byte. If it is not a newline, write one first. "
    "Do so after a start, and after any write that failed."
)
CUT_THE_END = "Before you append, cut the file back to the end of its last whole record, or begin another file."
KEEP_THE_START = "Catch the error at a torn end of the file, and keep all that was decoded ahead of it."
BRIDGE_THE_GAP = "Where a parent is missing or of no use, go on with the record next to it in the file."
GO_ON = "When a record is missing or of no use, report it and go on with the next. Do not end the read there."
BOTH_SIDES = f"Keep what is on both sides of a bad record. {BRIDGE_THE_GAP}"
RENAME = "Write the new content to another file, flush it, and rename it over the old one. Or only ever append."
KEEP_THE_FILE = "Never save a session that you have not read, or could not read, over its file. Append, or use another."
REPORT_THE_WRITE = "When a write fails, say so in that turn, or keep its entries for the next. Go on writing after it."
WRITE_FIRST = "Write a turn, and wait for that write, before you answer its prompt or report the idle state."
STORE_IT = "Store each message whole, however large, under its own session and before its turn ends."
REPLAY_IT = "Look at the load: replay each stored message, also one that a summary or a later record stands in for."

LIST_BY_ANY_RECORD = (
    "The list is asked for one working directory. Let no single record decide whether a session is in it: store that "
    "directory in each record, or in the file's path."
)
NO_HEADER = "Rely on no record being there, not even the first: use each of the others for what it holds."
EACH_FILE = "Expect a transcript to be empty. Catch each file's error by itself, and go on with the next session."

_EACH_RECORD = "Decode each record by itself, and catch its error there: report the loss, and go on with the next."
_REBUILD = "Catch the error in reading that file. Rebuild what it held from the transcripts, or use defaults."
_BY_ID = "Find a session by its id alone, and compare folders by their real paths."
AFTER_DAMAGE = {
    "unreadable-record": _EACH_RECORD,
    "textless-record": "A record that parses can still lack its text. Check its fields as you read it, and put a note "
    "of the loss in the place of what is missing.",
    "lost-record": NO_HEADER,
    "lost-transcript": "Expect a transcript to be gone, or to start with any record if it has grown again.",
    "lost-end": "Where an index or an offset counts on records that are gone, rebuild it before you append.",
    "unreadable-metadata": _REBUILD,
    "lost-metadata": "Find a session by its transcript, and rebuild the missing file from that.",
    "stale-metadata": "Where the transcript has more than its metadata says, believe the transcript.",
    "other-cwd": _BY_ID,
    "awkward-text": "Read UTF-8, and end a line only at a line feed. Python's splitlines and Node's readline also "
    "end one at U+2028.",
}
_LEFT_BEHIND = "Look for what the last process left behind, such as a lock file or a mark that a turn is running."

# By the condition that came before: for a request that failed, and for messages that are stored and not replayed.
FOR_A_FAILURE = AFTER_DAMAGE | {
    "bad-reply": "Expect a stored reply to have arguments that are not JSON, or no text, and go on past it.",
    "full-disk": f"A write can stop half way on a full disk. {RENAME}",
    "interrupted-turn": f"Expect the last turn to be unfinished, with a call that has no result. {_LEFT_BEHIND}",
    "dropped-connection": "Free a connection's sessions when it ends, or let a new connection take them over.",
    "kill": f"{_LEFT_BEHIND} Use a lock that ends with its process, such as flock.",
}
FOR_A_REPLAY = AFTER_DAMAGE | {
    "compaction": "Replay the whole transcript. Only the model's context starts at a summary.",
    "clear": "Keep what follows the command under the session's own id, where a new process looks for it.",
    "second-owner": "Let one process at a time add to a session: lock it, and refuse a second load.",
}
