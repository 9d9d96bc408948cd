"""Makes the agent start sooner. A run starts it again and again, and most of so short a life goes on imports."""

import atexit
import gc
import sys

# Other code may count on the side effects of its imports.
_LAZY_IN = sys.stdlib_module_names | {"acp_recovery"}


def start_quickly() -> None:
    """Have imports wait for their first use. Only a program may call this, and before it imports the agent."""
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] in _LAZY_IN)
    sys.set_lazy_imports("all")
    # Imports make many objects and little garbage. The search for cycles among them also delays the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
