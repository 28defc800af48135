"""The part of a notebook that its exercises need. Training cells are not in it, nor are checks."""

import ast
import builtins
import re
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from IPython.core.inputtransformer2 import TransformerManager

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_FILLERS = ("append", "extend", "insert", "add", "update")
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture|prun)\b.*")  # the rest runs as usual


@dataclass(frozen=True)
class Statement:
    """One top-level statement."""

    cell: int
    node: ast.stmt
    binds: frozenset[str]
    changes: frozenset[str]  # as `table[0] = 1` and `table.append(1)` change `table`
    uses: frozenset[str]


def parse(cells: Sequence[str]) -> tuple[list[Statement], list[tuple[str, str]]]:
    """The statements, and the text and error of each cell that is not Python."""
    statements, broken = [], []
    for index, source in enumerate(cells):
        try:
            tree = ast.parse(TransformerManager().transform_cell(_WRAPPING_MAGIC.sub("", source)))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            broken.append((source, f"{type(error).__name__}: {getattr(error, 'msg', error)}"))
            continue
        for node in tree.body:
            try:
                statements.append(_statement(index, node))
            except SyntaxError as error:
                broken.append((ast.unparse(node), f"SyntaxError: {error.msg}"))
    return statements, broken


def _statement(cell: int, node: ast.stmt) -> Statement:
    table = symtable.symtable(ast.unparse(node), "<cell>", "exec")
    binds = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    changes = {
        part.value.id
        for part in ([] if isinstance(node, _DEFINITIONS) else ast.walk(node))
        if isinstance(part, ast.Attribute | ast.Subscript)
        and isinstance(part.value, ast.Name)
        and (isinstance(part.ctx, ast.Store) or getattr(part, "attr", "") in _FILLERS)
    }
    return Statement(cell, node, frozenset(binds), frozenset(changes), frozenset(_globals(table)))


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for inner in table.get_children():
        yield from _globals(inner)


def needed(statements: Sequence[Statement], exercise: str) -> list[str]:
    """The code that makes `exercise`, in the notebook's order.

    Its last `def` counts, so that going on with the reference does not hide the attempt. From the
    cells after that, an assignment is taken only for a new name: later cells reuse short ones.
    """
    own = [s for s in statements if exercise in s.binds]
    if not own:
        return []
    last = ([s for s in own if isinstance(s.node, _DEFINITIONS)] or own)[-1]
    usable, known = [], set(dir(builtins))
    for s in statements:
        fresh = isinstance(s.node, ast.Assign | ast.AnnAssign) and s.binds - known
        wanted = s.cell <= last.cell or isinstance(s.node, _DEFINITIONS + _IMPORTS) or fresh
        if wanted and (s is last or exercise not in s.binds):
            usable.append(s)
            known |= s.binds
    modules = {name for s in statements if isinstance(s.node, _IMPORTS) for name in s.binds}
    names, chosen = {exercise}, []
    while more := [
        s
        for s in usable
        if s not in chosen and ((s.binds | (s.changes - modules)) & names or _is_star(s.node))
    ]:
        chosen += more
        names |= {name for s in more for name in s.uses}
    return [ast.unparse(s.node) for s in usable if s in chosen]


def _is_star(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
