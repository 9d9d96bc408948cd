"""The command. Each subcommand is a module with a `main(options)`, imported only when it runs."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
lazy import traceback

from acp_recovery.cli.parser import build_parser
from acp_recovery.errors import ExitStatus, UsageError
from acp_recovery.text import harmless
lazy from acp_recovery.config.masking import masked_error  # So that --help is quick.


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    if words[:1] == ["agent"]:
        # Not imported: the reference is a program like any other.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "acp_recovery.reference.agent", *words[1:]])
    for name in ("SIGTERM", "SIGHUP"):
        # What nohup has set to be ignored stays ignored.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An agent's words may hold any character, and the terminal's encoding may not.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = build_parser().read(words)
        status = int(import_module(f"acp_recovery.cli.{options.module}").main(options))
        sys.stdout.flush()
    except UsageError as error:
        return _end(ExitStatus.USAGE, str(error), words)
    except KeyboardInterrupt:
        return _end(ExitStatus.INCONCLUSIVE, "interrupted.")
    except BrokenPipeError:
        # The reader has left, and Python would complain again as it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.INCONCLUSIVE
    except OSError as error:
        return _end(ExitStatus.INCONCLUSIVE, f"could not go on: {error}", words)
    except Exception:
        message = f"this is a bug of the suite. Please report it.\n{traceback.format_exc()}"
        return _end(ExitStatus.INCONCLUSIVE, message, words)
    return status


def _end(status: ExitStatus, message: str, words: Sequence[str] = ()) -> int:
    print(f"acp-recovery: {harmless(masked_error(message, words))}", file=sys.stderr)
    return status
