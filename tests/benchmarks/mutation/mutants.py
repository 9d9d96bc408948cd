"""The mutants of the reference agent's storing, replay and context code, as mutmut makes them."""

import ast
import difflib
import tempfile
import zlib
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from mutmut.mutation.file_mutation import create_mutations

from acp_recovery import reference

ROOT = Path(reference.__file__).parent
FILES = [
    *(f"agent/{name}.py" for name in ("records", "store", "transcript")),
    *(f"recovery/{name}.py" for name in ("context", "drivers", "entries", "paging", "reassembly", "render", "replay")),
]
# The agent never calls these.
LEFT_OUT = {"walk_async", "ListSource"}


@dataclass(frozen=True)
class Mutant:
    """`name` stays the same for as long as the changed lines and their function do."""

    name: str
    path: Path
    source: str
    change: str


def all_mutants():
    # mutmut wants its settings in the working directory, although none of them matters here.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("setup.cfg").write_text("[mutmut]\nsource_paths=.\n")
        found = {mutant.name: mutant for file in FILES for mutant in _mutants_of(ROOT / file)}
    return [found[name] for name in sorted(found)]


def _mutants_of(path):
    original = path.read_text()
    scopes = [
        node
        for node in ast.walk(ast.parse(original))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
    module, mutations, *_ = create_mutations(str(path), original)
    for mutation in mutations:
        source = module.deep_replace(mutation.original_node, mutation.mutated_node).code
        old, new = original.splitlines(), source.splitlines()
        line = next((n for n, (one, other) in enumerate(zip(old, new, strict=False), 1) if one != other), 0)
        names = [scope.name for scope in scopes if scope.lineno <= line <= scope.end_lineno]
        if names and LEFT_OUT.isdisjoint(names):
            lines = list(difflib.unified_diff(old, new, n=0))[3:]
            change = "\n".join(f"{each[0]} {each[1:].strip()}" for each in lines if not each.startswith("@@"))
            yield Mutant(f"{path.stem}.{names[-1]}.{zlib.crc32(change.encode()):08x}", path, source, change)
