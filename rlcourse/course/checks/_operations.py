"""The kinds of step that an answer has and the lesson's solution has not, or the reverse."""

import ast

from rlcourse.course.checks._mutants import syntax_of
from rlcourse.course.checks._results import Function

# Each changes what is computed, and can hardly be written in another kind's words.
_KINDS = {
    "an absolute value": ("abs",),
    "a softmax": ("softmax", "log_softmax", "logsumexp"),
    "a sigmoid": ("sigmoid",),
    "a standard deviation or a variance": ("std", "var", "var_mean", "std_mean"),
    "a quantile": ("quantile", "median", "percentile"),
    "a square root": ("sqrt", "norm", "normalize"),
    "a logarithm": ("log", "log1p", "xlogy", "softplus", "logsigmoid"),
    "an exp": ("exp", "expm1"),
    "a limit on its values": ("clamp", "clip", "clamp_min", "clamp_max", "relu"),
    "rounding": ("round", "floor", "long"),
    "sorting": ("sort", "argsort", "topk", "sorted"),
    "a tanh": ("tanh",),
    "a running sum": ("cumsum",),
    "a product": ("prod", "cumprod"),
    "a cut into a number of parts": ("chunk", "tensor_split"),
    "a rotation": ("roll",),
}
_STAND_INS = {  # with these, code may do without that kind of step
    "a limit on its values": ("min", "max", "minimum", "maximum", "where"),
    "a square root": ("pow", "rsqrt"),
    "a quantile": _KINDS["sorting"],
    "sorting": _KINDS["a quantile"],
}


def _steps(tree: ast.FunctionDef) -> set[str]:
    calls = (ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))
    powers = {"pow" for node in ast.walk(tree) if isinstance(node, ast.Pow)}
    return {call.rpartition(".")[2].removesuffix("_") for call in calls} | powers


def _lacks(steps: set[str], kind: str) -> bool:
    return steps.isdisjoint((*_KINDS[kind], *_STAND_INS.get(kind, ())))


def odd_operation(attempt: Function, reference: Function) -> str:
    try:
        tree = syntax_of(attempt)
    except (OSError, TypeError, SyntaxError, ValueError):  # no source, or no plain def
        return ""
    mine, theirs = _steps(tree), _steps(syntax_of(reference))
    if ".squeeze()" in ast.unparse(tree):
        return "A bare `squeeze()` drops every axis of length 1, which may or may not matter here."
    for kind, names in _KINDS.items():
        if (used := mine & {*names}) and _lacks(theirs, kind):
            return (
                f"The lesson's solution has nothing like your `{min(used)}`, which may be harmless."
            )
    ready_made = any(name.endswith(("loss", "entropy", "logits", "prob")) for name in mine - theirs)
    for kind, names in () if ready_made else _KINDS.items():
        if theirs & {*names} and _lacks(mine, kind):
            return (
                f"The lesson's solution needs {kind}. Yours may do that in another way, or lack it."
            )
    return ""
