"""The reference agent with one module read from another file: `python agent.py MODULE FILE`."""

import resource
import sys
from importlib.util import spec_from_file_location

MODULE, FILE = sys.argv[1:]
# A mutant may loop for ever, and take memory as it goes.
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, FILE) if name == MODULE else None


sys.meta_path.insert(0, Finder)

from acp_recovery.reference.agent.command import main  # noqa: E402

assert sys.modules[MODULE].__file__ == FILE
main([])
