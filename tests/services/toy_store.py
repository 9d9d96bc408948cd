"""`toy_store.py export|import FOLDER` has a line for each row of the toy server, or each record of encrypted files."""

import glob
import json
import os
import sys
import time

from toy_client import MODES, ask

verb, folder = sys.argv[1:]
print(f"toy {verb}: at work", file=sys.stderr, flush=True)


def export_rows():
    lists = ask("read")
    hidden = {"no-ids": {"ids"}, "audits": lists.keys() - {"audit", "ids"}}
    with open(f"{folder}/rows.jsonl", "w") as file:
        for key in lists.keys() - {key for mode in MODES for key in hidden.get(mode, ())}:
            for text in lists[key]:
                row = {"key": key, "value": text.encode().hex() if "export-encodes" in MODES else text}
                print(row if "export-junk" in MODES else json.dumps(row), file=file)


def import_rows():
    lists = ask("read") if MODES & {"import-adds", "audits"} else {}
    if "audits" in MODES:
        del lists["audit"], lists["ids"]
    with open(f"{folder}/rows.jsonl") as file:
        for row in map(json.loads, file):
            if "only-json" in MODES and row["key"] != "ids":
                json.loads(row["value"])
            texts = lists.setdefault(row["key"], [])
            if not ("a-set" in MODES and row["value"] in texts) and not (
                "drops-nuls" in MODES and "\0" in row["value"]
            ):
                texts.append(row["value"])
    ask("replace", lists)


def convert(source, target, line_for):
    for path in glob.glob(f"{source}/*.jsonl"):
        with open(path) as lines, open(f"{target}/{os.path.basename(path)}", "w") as file:
            file.writelines(line_for(line.removesuffix("\n")) + "\n" for line in lines)


sessions = os.path.expanduser("~/sessions")
if f"{verb}-fails" in MODES:
    sys.exit(f"toy {verb}: no such table")
elif f"{verb}-hangs" in MODES:
    time.sleep(600)
elif f"{verb}-idles" in MODES:
    pass
elif "encrypted" not in MODES:
    export_rows() if verb == "export" else import_rows()
elif not os.path.exists(os.path.expanduser("~/key")):
    sys.exit("toy: no key")
elif verb == "export":
    convert(sessions, folder, lambda line: bytes.fromhex(json.loads(line)["cipher"]).decode())
else:
    convert(folder, sessions, lambda line: json.dumps({"cipher": line.encode().hex()}))
