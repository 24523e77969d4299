"""MDF's text formulas.

asammdf runs them as Python, where `9**9**9` never ends, and in integers that overflow unseen.
"""

import ast
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TRIGONOMETRIC = [f"{name}{ending}" for name in ("sin", "cos", "tan") for ending in ("", "h")]
_FUNCTIONS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10")},
    **{name: getattr(np, name) for name in _TRIGONOMETRIC},
    **{f"{a}{name}": getattr(np, f"arc{name}") for a in ("a", "arc") for name in _TRIGONOMETRIC},
    "pow": np.power,
}
# Without `^`, which is a power in some writers' formulas and an exclusive or in others'.
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_BIT_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.Invert: np.invert,
    ast.LShift: np.left_shift,
    ast.RShift: np.right_shift,
}
_CONSTANTS = {"INF": np.inf, "NaN": np.nan}


def take_over_formulas(conversion: Any) -> bool:
    """Make a conversion and its parts use `evaluate`. False if that cannot read one of them."""
    if formula := getattr(conversion, "formula", None):
        try:
            evaluate(formula, np.ones(1))
        except (SyntaxError, ValueError, LookupError, OverflowError, RecursionError, MemoryError):
            return False
        if type(conversion).convert is not _convert:  # Several channels may share it.
            conversion.__class__ = _with_own_convert(conversion.__class__)
    parts = getattr(conversion, "referenced_blocks", None) or {}
    return all(map(take_over_formulas, parts.values()))


@cache
def _with_own_convert(kind: type) -> type:
    """asammdf itself calls `convert` for a master channel, and for the parts of a table."""
    return type(kind.__name__, (kind,), {"__slots__": (), "convert": _convert})


def _convert(conversion: Any, raw: Any, *_: object, **__: object) -> NDArray[np.float64]:
    return evaluate(conversion.formula, np.asarray(raw))


def evaluate(formula: str, raw: NDArray[Any]) -> NDArray[np.float64]:
    if raw.dtype.names:  # An array, followed by its axes.
        raw = raw[raw.dtype.names[0]]
    with np.errstate(all="ignore"):
        value = _value(ast.parse(" ".join(formula.split()), mode="eval").body, raw)
    return np.full(raw.shape, value, np.float64)


def _value(node: ast.expr, raw: NDArray[Any]) -> Any:
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name):
            return raw if name in ("X", "X1") else _CONSTANTS[name]
        case ast.Call(ast.Name(name), arguments, []) if len(arguments) == _FUNCTIONS[name].nin:
            return _FUNCTIONS[name](*(np.float64(_value(part, raw)) for part in arguments))
        case ast.UnaryOp(operator, operand):
            return _apply(operator, _value(operand, raw))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return _apply(operator, _value(left, raw), _value(right, raw))
    raise ValueError("not arithmetic")


def _apply(operator: ast.AST, *operands: Any) -> Any:
    if on_bits := _BIT_OPERATORS.get(type(operator)):
        return on_bits(*(np.asarray(operand).astype(np.int64) for operand in operands))
    return _OPERATORS[type(operator)](*map(np.float64, operands))
