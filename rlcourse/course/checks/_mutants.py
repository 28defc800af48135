"""Small changes to a solution's code, each with the words that describe it.

The tests require that a check refuses each of them. And if a learner's function behaves like one,
its words point to the mistake without showing the solution.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from rlcourse.course.checks._results import Function

_Change = tuple[str, str]  # the code in a node's place, and what is then wrong
_Naming = Callable[[ast.AST], str]

_STEPS = {  # what is missing without a method or function of one tensor
    "abs": "an absolute value",
    "atanh": "the inverse of tanh",
    "clamp": "a clamp",
    "clone": "a copy",
    "detach": "a detach",
    "exp": "an exp",
    "float": "a conversion to floats",
    "log": "a logarithm",
    "mean": "a mean",
    "softmax": "a softmax",
    "softplus": "a softplus",
    "sqrt": "a square root",
    "square": "a square",
    "standardize": "the standardising",
    "sum": "a sum",
}
_MIX_UPS = {
    "amax": ("amin", "mean", "argmax"),
    "amin": ("amax", "mean", "sum", "argmin"),
    "argmax": ("argmin",),
    "atanh": ("tanh", "atan"),
    "exp": ("log",),
    "log": ("exp", "log2", "log10"),
    "max": ("min", "mean", "sum"),
    "maximum": ("minimum",),
    "mean": ("sum", "amax", "median"),
    "minimum": ("maximum",),
    "softmax": ("log_softmax",),
    "sqrt": ("square",),
    "square": ("abs",),
    "sum": ("mean", "prod"),
    "zeros_like": ("ones_like",),
}
_WORDS = {
    **dict.fromkeys(["amax", "max", "maximum"], "the largest"),
    **dict.fromkeys(["amin", "min", "minimum"], "the smallest"),
    "argmax": "the index of the largest",
    "argmin": "the index of the smallest",
    **{name: f"the {name}" for name in ("mean", "sum", "median", "square")},
    "prod": "the product",
    "abs": "the absolute value",
    "zeros_like": "zeros",
    "ones_like": "ones",
}
_COMPARISONS = {
    ast.Gt: ("<", ">="),
    ast.GtE: ("<=", ">"),
    ast.Lt: (">", "<="),
    ast.LtE: (">=", "<"),
}


@dataclass(frozen=True)
class Mutant:
    function: Function
    change: str  # the code before and after
    fault: str  # goes on from "It behaves as if"


def mutants(solution: Function) -> Iterator[Mutant]:
    tree, scope = syntax_of(solution), inspect.unwrap(solution).__globals__
    lengths = {n.slice for n in ast.walk(tree) if isinstance(n, ast.Subscript) and _is_shape(n)}
    axes = {part for index in lengths for part in ast.walk(index)}
    for index, node in enumerate(expressions(tree)):
        for code, fault in changes(node, tree):
            fault = "it took the length of the wrong axis" if node in axes else fault
            yield Mutant(rebuilt(tree, index, code, scope), f"{ast.unparse(node)} -> {code}", fault)


def _is_shape(node: ast.Subscript) -> bool:
    return getattr(node.value, "attr", "") == "shape"


def syntax_of(function: Function, decorated: bool = False) -> ast.FunctionDef:
    """Without its docstring, its checks of shapes and, unless they are wanted, its decorators."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    if not isinstance(tree, ast.FunctionDef):
        raise ValueError(f"{function} is not made by def.")
    tree.body = [s for s in tree.body if not ast.unparse(s).startswith(("'", '"', "same_shape"))]
    tree.body = tree.body or [ast.Pass()]
    tree.decorator_list = tree.decorator_list if decorated else []
    return tree


def copy_of(statement: ast.stmt) -> Any:
    """Not a deepcopy: IPython's tracebacks hang whole files on the nodes that all trees share."""
    return ast.parse(ast.unparse(statement)).body[0]


def expressions(tree: ast.FunctionDef) -> list[ast.expr]:
    return [n for statement in tree.body for n in ast.walk(statement) if isinstance(n, ast.expr)]


def rebuilt(tree: ast.FunctionDef, index: int, code: str, scope: dict[str, Any]) -> Function:
    """The function with `code` in place of one of its `expressions`. It is made when called."""

    @cache
    def made() -> Function:
        changed, names = copy_of(tree), dict(scope)
        _Replacing(expressions(changed)[index], code).visit(changed)
        exec(compile(ast.unparse(changed), "<mutant>", "exec"), names)
        return names[tree.name]

    return lambda *given, **named: made()(*given, **named)


class _Replacing(ast.NodeTransformer):
    def __init__(self, old: ast.expr, code: str) -> None:
        self.old, self.new = old, ast.parse(code, mode="eval").body

    def visit(self, node: ast.AST) -> ast.AST:
        return self.new if node is self.old else self.generic_visit(node)


@lru_cache(2)
def _naming(tree: ast.FunctionDef) -> _Naming:
    """Names a piece of code by the arguments behind it: the learner's variables are not ours."""
    arguments = [a.arg for a in tree.args.args + tree.args.kwonlyargs]
    sources = {name: {name} for name in arguments}

    def behind(node: ast.AST) -> set[str]:
        return {a for n in ast.walk(node) if isinstance(n, ast.Name) for a in sources.get(n.id, ())}

    for node in sorted(ast.walk(tree), key=lambda n: getattr(n, "lineno", 0)):
        if isinstance(node, ast.Assign | ast.For):
            assign = isinstance(node, ast.Assign)
            target, value = (node.targets[0], node.value) if assign else (node.target, node.iter)  # type: ignore[union-attr]
            if not ast.unparse(value).startswith(("range", "reversed(range", "torch.zeros")):
                for part in getattr(target, "elts", [target]):
                    if isinstance(part, ast.Name):
                        sources[part.id] = sources.get(part.id, set()) | behind(value)

    def named(node: ast.AST) -> str:
        code, found = ast.unparse(node), [name for name in arguments if name in behind(node)]
        if code in arguments or isinstance(node, ast.Constant):
            return code
        if not found:
            return "a constant" if "math." in code else "what is carried from step to step"
        *others, last = found
        return f"the part made from {', '.join(others)}{' and ' * bool(others)}{last}"

    return named


def changes(node: ast.expr, tree: ast.FunctionDef) -> Iterator[_Change]:
    named, arguments = _naming(tree), tree.args.args + tree.args.kwonlyargs
    kinds = {a.arg: a.annotation and ast.unparse(a.annotation) for a in arguments}
    match node:
        case ast.BinOp():
            yield from _arithmetic(node, named)
        case ast.UnaryOp(ast.USub(), operand) if not isinstance(operand, ast.Constant):
            yield ast.unparse(operand), f"the sign of {named(operand)} were flipped"
        case ast.UnaryOp(ast.Invert() | ast.Not(), operand):
            yield ast.unparse(operand), f"true and false were exchanged in {named(operand)}"
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            faults = ("a comparison faced the wrong way", "a tie fell on the wrong side")
            for sign, fault in zip(_COMPARISONS[type(op)], faults, strict=True):
                code = f"({ast.unparse(left)}) {sign} ({ast.unparse(right)})"
                yield code, f"{fault}, in {named(node)}"
        case ast.Call():
            yield from _calls(node, named)
        case ast.Constant(bool(flag)):
            yield str(not flag), "an option such as keepdim or create_graph were wrong"
        case ast.Constant(int(number) | float(number)):
            for near in (1, 0.25) if number == 0.5 else (number + 1, number - 1):
                yield str(near), f"it had {near:g} where the formula has {number:g}"
        case ast.Tuple([first, second]) if getattr(tree.body[-1], "value", None) is node:
            yield f"{ast.unparse(second)}, {ast.unparse(first)}", "its two results were swapped"
        case ast.Attribute(ast.Name(owner), field, ast.Load()) if owner not in ("torch", "math"):
            parts = (part for part in ast.walk(tree) if isinstance(part, ast.Attribute))
            fields = {part.attr for part in parts if getattr(part.value, "id", "") == owner}
            for other in sorted(fields - {field}):
                yield f"{owner}.{other}", f"it used {other} in a place where {field} belongs"
        case ast.Name(name, ast.Load()) if name in kinds:
            for other, kind in kinds.items():
                if other != name and kind == kinds[name]:
                    yield other, f"it used {other} in a place where {name} belongs"


def _arithmetic(node: ast.BinOp, named: _Naming) -> Iterator[_Change]:
    a, b = f"({ast.unparse(node.left)})", f"({ast.unparse(node.right)})"
    left, right = named(node.left), named(node.right)
    match node.op:
        case ast.Add():
            yield f"{a} - {b}", f"{right} were subtracted where it should be added"
            yield f"{b} - {a}", f"{left} were subtracted where it should be added"
            yield f"{a} * {b}", f"{right} were multiplied where it should be added"
        case ast.Sub():
            yield f"{a} + {b}", f"{right} were added where it should be subtracted"
            yield f"{b} - {a}", f"the difference of {left} and {right} were the wrong way round"
            yield f"{a} / {b}", f"it divided by {right} where it should subtract"
        case ast.Mult():
            yield f"{a} / {b}", f"it divided by {right} where it should multiply"
            yield f"{a} + {b}", f"{right} were added where it should be multiplied"
        case ast.Div():
            yield f"{a} * {b}", f"it multiplied by {right} where it should divide"
            yield f"{b} / {a}", f"the fraction with {right} were upside down"
        case ast.Pow():
            yield a, f"{left} were not raised to its power"
            yield f"{a} * {b}", f"{left} were multiplied where it should be raised to a power"
        case ast.BitOr():
            yield f"{a} & {b}", f"it needed both of {left} and {right}, where either is enough"
        case ast.BitAnd():
            yield f"{a} | {b}", f"either of {left} and {right} were enough, where it needs both"
    if not isinstance(node.op, ast.Pow):
        kind = {ast.Mult: "factor", ast.Div: "divisor", ast.Add: "term", ast.Sub: "term"}
        word = kind.get(type(node.op), "condition")
        yield a, f"a {word} were missing: {right}"
        if not isinstance(node.op, ast.Div):
            yield "-" * isinstance(node.op, ast.Sub) + b, f"a {word} were missing: {left}"


def _calls(node: ast.Call, named: _Naming) -> Iterator[_Change]:
    owner = getattr(node.func, "value", None)
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    is_method = owner is not None and ast.unparse(owner) not in ("torch", "math")
    subject = owner if is_method else next(iter(node.args), None)
    if subject is None:
        return
    if name in ("backward", "step", "zero_grad", "zeros_", "minimize", "polyak"):
        yield "None", f"the call of {name} were missing"
    prefix = f"({ast.unparse(owner)})." if owner else ""
    given = [ast.unparse(part) for part in (*node.args, *node.keywords)]
    of = named(subject if is_method else node)

    def call(function: str, arguments: list[str]) -> str:
        return f"{prefix}{function}({', '.join(arguments)})"

    if name in _STEPS:
        yield ast.unparse(subject), f"{_STEPS[name]} were missing, on {of}"
    if name in ("normalizer", "reward_scaler") and given:
        yield given[0], f"{name} were left out"
    if name == "reversed":
        yield ast.unparse(subject), "the loop ran forwards. Each step needs the next one's result"
    for other in _MIX_UPS.get(name, ()) if owner else ():
        took, due = (_WORDS.get(word, word) for word in (other, name))
        code = call(other, given) + ".float()" * (other.startswith("arg") and "arg" not in name)
        yield code, f"it took {took} where {due} belongs, for {of}"
    if name == "clamp":
        bounds = dict(zip(("min", "max"), map(ast.unparse, node.args), strict=False))
        bounds |= {str(k.arg): ast.unparse(k.value) for k in node.keywords}
        for side, opposite, word in (("min", "max", "below"), ("max", "min", "above")):
            if side not in bounds and opposite in bounds:
                yield call(name, [f"{side}={bounds[opposite]}"]), f"{of} were clamped from {word}"
            elif {side, opposite} <= bounds.keys():
                yield call(name, [f"{side}={bounds[side]}"]), f"{of} were clamped only from {word}"
    if name == "where" and len(given) == 3:
        yield call(name, [given[0], given[2], given[1]]), "the two branches were exchanged"
    if axis := next((word for word in given if word.startswith("dim=")), None):
        for other in {"dim=0", "dim=1", "dim=-1"} - {axis}:
            changed = [other if word == axis else word for word in given]
            yield (
                call(name, changed),
                f"{_WORDS.get(name, name)} ran along the wrong axis, for {of}",
            )
        rest = [word for word in given if not word.startswith(("dim=", "keepdim="))]
        yield call(name, rest), f"{_WORDS.get(name, name)} ran over every axis at once, for {of}"
