"""Finding where a mistake is: the smallest piece of a learner's code whose change puts it right.

The learner is told the place and the kind of change, and is left to make it.
"""

import ast
import inspect
import io
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import permutations
from typing import Any

from rlcourse.course.checks._mutants import changes, copy_of, expressions, rebuilt, syntax_of
from rlcourse.course.checks._results import Function

_SECONDS = 4  # each search ends then, however slow the learner's function is
_TOPICS = {
    ast.BinOp: "its operator, or the order of its two sides",
    ast.UnaryOp: "its sign or negation",
    ast.Compare: "its comparison",
    ast.Call: "which function it calls, or with what",
    ast.Constant: "the number",
    ast.Name: "which variable it uses",
    ast.Attribute: "which field it uses",
}


def place(
    attempt: Function,
    reference: Function,
    is_right: Callable[[Function], bool],
    thorough: bool = True,
) -> str:
    """A sentence about the piece, or nothing if none is found."""
    try:
        tree = syntax_of(attempt, decorated=True)  # it may need its `torch.no_grad()`
    except (OSError, TypeError, SyntaxError, ValueError):  # no source, or no plain def
        return ""
    if any(isinstance(node, ast.While) for node in ast.walk(tree)):  # a change might never end
        return ""
    scope = reference.__globals__ | getattr(inspect.unwrap(attempt), "__globals__", {})
    pieces = (
        (rebuilt(tree, index, code, scope), words)
        for index, code, words in _candidates(tree, syntax_of(reference), thorough)
    )
    lines = ((partial(_run, source, tree.name, scope), words) for source, words in _edits(tree))
    return _first_right(pieces, is_right) or _first_right(lines, is_right)


def _first_right(
    repairs: Iterator[tuple[Function, str]], is_right: Callable[[Function], bool]
) -> str:
    deadline = time.monotonic() + _SECONDS
    quiet = io.StringIO()
    with redirect_stdout(quiet), redirect_stderr(quiet), warnings.catch_warnings(action="ignore"):
        for repaired, words in repairs:
            if time.monotonic() > deadline:
                break
            if is_right(repaired):
                return words
    return ""


def _run(source: str, name: str, scope: dict[str, Any], /, *given: Any, **named: Any) -> Any:
    exec(source, names := dict(scope))
    return names[name](*given, **named)


def _edits(tree: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    """The source with one statement left out, or moved within its block, the shortest way first."""
    tree = copy_of(tree)
    blocks = [n.body for n in ast.walk(tree) if isinstance(n, ast.stmt) and hasattr(n, "body")]

    def source_with(block: list[ast.stmt], statements: list[ast.stmt]) -> str:
        kept, block[:] = block[:], statements or [ast.Pass()]
        source, block[:] = ast.unparse(tree), kept
        return source

    for block in blocks:
        for line in block[:]:
            others = [other for other in block if other is not line]
            yield source_with(block, others), f"Look at {_quote(line)}: it is right without that."
    for block in blocks:
        moves = sorted(permutations(range(len(block)), 2), key=lambda move: abs(move[0] - move[1]))
        for start, end in moves:
            moved = block[:]
            moved.insert(end, moved.pop(start))
            first, second = (_quote(block[index]) for index in sorted((start, end)))
            yield source_with(block, moved), f"Look at {first} and {second}: check their order."


def _candidates(
    tree: ast.FunctionDef, reference: ast.FunctionDef, thorough: bool
) -> Iterator[tuple[int, str, str]]:
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    pieces = [
        (index, node)
        for index, node in enumerate(expressions(tree))
        if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        and not isinstance(node, ast.Slice | ast.Starred | ast.Tuple | ast.JoinedStr)
        and getattr(parents[node], "func", None) is not node
        and ast.unparse(node) not in ("torch", "math")
    ]
    pieces.sort(key=lambda piece: _size(piece[1]))

    def quoted(node: ast.AST) -> str:
        around = node if _size(node) > 1 else parents[node]
        around = parents[around] if isinstance(around, ast.Attribute | ast.keyword) else around
        return _quote(node) + f" in {_quote(around)}" * (around is not node)

    ours = map(ast.unparse, expressions(reference))
    settings = dict.fromkeys(word for word in ours if re.fullmatch(r"config\.\w+", word))
    for index, node in pieces:
        for code, _ in changes(node, reference) if isinstance(node, ast.Attribute) else ():
            yield index, code, f"Look at {quoted(node)}: check {_TOPICS[ast.Attribute]}."
        for code in settings if isinstance(node, ast.Constant) else ():
            yield index, code, f"Look at {quoted(node)}: a hyperparameter belongs there."
    for index, node in pieces:
        for code, words in _small_changes(node, tree):
            yield index, code, f"Look at {quoted(node)}: {words}."
    own = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    for index, node in pieces:
        for code in dict.fromkeys(own) if isinstance(node, ast.Name | ast.Attribute) else ():
            yield index, code, f"Look at {quoted(node)}: another of your variables belongs there."
    if not thorough:
        return
    for index, node in pieces:
        for step in ("exp()", "log()", "detach()", "square()", "sqrt()", "abs()", "unsqueeze(-1)"):
            words = f"Look at {quoted(node)}: one more step must be applied to that."
            yield index, f"({ast.unparse(node)}).{step}", words
    whole = max(_size(node) for _, node in pieces) if pieces else 0
    theirs = list(_pieces_of(reference))
    for index, node in pieces:
        if 1 < _size(node) < whole + (not isinstance(parents[node], ast.Return)):
            names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
            parts = dict.fromkeys(f"`{name}`" for name in names if name in own)
            behind = f", or in the making of {' or '.join(parts)}" * bool(parts)
            for code in theirs:
                yield index, code, f"Look at {quoted(node)}: something else belongs there{behind}."


def _quote(node: ast.AST) -> str:
    code = ast.unparse(node).splitlines()[0]
    return f"`{code}`" if len(code) < 80 else f"`{code[:30]} ... {code[-40:]}`"


def _size(node: ast.AST) -> int:
    return sum(isinstance(part, ast.expr) for part in ast.walk(node))


def _small_changes(node: ast.expr, tree: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    code = f"({ast.unparse(node)})"
    match node:
        case ast.BinOp(left, op, right):
            for kept, dropped in ((left, right), (right, left)):
                yield ast.unparse(kept), f"it is right without `{ast.unparse(dropped)}`"
            moved = []
            if isinstance(right, ast.BinOp):
                moved.append(ast.BinOp(ast.BinOp(left, op, right.left), right.op, right.right))
                moved.append(ast.BinOp(right.left, right.op, ast.BinOp(left, op, right.right)))
            if isinstance(left, ast.BinOp):
                moved.append(ast.BinOp(left.left, left.op, ast.BinOp(left.right, op, right)))
                moved.append(ast.BinOp(ast.BinOp(left.left, op, right), left.op, left.right))
            for regrouped in moved:
                yield ast.unparse(regrouped), "the brackets take in too much or too little"
        case ast.Call(function, arguments):
            for inner in (getattr(function, "value", None), *arguments[:1]):
                name = ast.unparse(function).rpartition(".")[2]
                if inner:
                    yield ast.unparse(inner), f"it is right without that `{name}`"
        case ast.Constant(int() | float()):
            for number in ("0", "0.5", "1", "2", "-1"):
                yield number, "check the number"
    for other, _ in changes(node, tree):
        yield other, f"check {_TOPICS[type(node)]}"
    yield f"-{code}", "check the sign"


def _pieces_of(reference: ast.FunctionDef) -> Iterator[str]:
    """What the solution computes on its way, outside its loops, in terms of its arguments."""
    known: dict[str, ast.expr] = {}

    class Inlining(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return known.get(node.id, node)

    for statement in reference.body:
        if isinstance(statement, ast.Assign | ast.Return) and statement.value:
            value = Inlining().visit(copy_of(statement).value)
            kinds = ast.BinOp | ast.UnaryOp | ast.Call | ast.Subscript
            parts = list(ast.walk(value))[isinstance(statement, ast.Return) :]
            yield from {ast.unparse(part): 0 for part in parts if isinstance(part, kinds)}
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                known[statement.targets[0].id] = value
