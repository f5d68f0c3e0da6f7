"""Values: the nodes of a pure, typed dataflow graph, and the builders that their operators need.

`make` keeps no state. It gives a new node, or a simpler one, and `rewrite` shares the equal ones.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xla_lowering.ir.dtypes import BOOL, TOKEN, DType
from xla_lowering.ir.layout import Layout, Shape
from xla_lowering.ir.table import Table

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
SHIFTS = frozenset({"shift_left", "shift_right_arithmetic", "shift_right_logical"})
TRANSCENDENTAL = frozenset(
    {"exponential", "exponential_minus_one", "log", "log_plus_one", "sine", "cosine", "tan"}
    | {"tanh", "erf", "cbrt", "power", "atan2"}
)
ELEMENTWISE = (
    COMPARISONS
    | SHIFTS
    | TRANSCENDENTAL
    | {"add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum", "negate", "abs"}
    | {"ceil", "floor", "round_nearest_even", "sqrt", "rsqrt", "is_finite", "fma"}
    | {"and", "or", "xor", "not", "select", "convert", "bitcast", "complex", "real", "imag"}
)


class Type(NamedTuple):
    dtype: DType
    shape: Shape

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Value:
    """`==` is identity, so that values can be keys. `eq` and `ne` compare elements."""

    __slots__ = ("attrs", "dtype", "op", "operands", "serial", "shape", "size", "source")
    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to the methods below.

    def __init__(
        self,
        op: str,
        operands: tuple[Value, ...],
        dtype: DType,
        shape: Shape,
        attrs: dict[str, Any],
        source: object = None,
    ) -> None:
        self.op, self.operands, self.attrs = op, operands, attrs
        self.dtype, self.shape, self.size = dtype, shape, math.prod(shape)
        # Its `str` names the user's operation and line. A node that a rule has just made has none,
        # and gets that of the node that it replaces.
        self.source = source
        self.serial = next(serials)  # Sorting by this puts operands first.

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("a value's truth is not known until the program runs")

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def base(self) -> Value:
        """What this is a view of. Anything else is a dense view of itself."""
        return self.operands[0] if self.op == "view" else self

    @property
    def layout(self) -> Layout:
        return self.attrs["layout"] if self.op == "view" else Layout.dense(self.shape)

    def astype(self, dtype: DType) -> Value:
        """Floats saturate at an integer type's limits, and NaN gives 0."""
        return self if self.dtype is dtype else make("convert", [self], dtype, self.shape)

    def bitcast(self, dtype: DType) -> Value:
        return self if self.dtype is dtype else make("bitcast", [self], dtype, self.shape)

    def reshape(self, *shape: int) -> Value:
        """One extent may be -1."""
        if -1 in shape:
            shape = tuple(self.size // -math.prod(shape) if n == -1 else n for n in shape)
        assert math.prod(shape) == self.size, (self, shape)
        return self if shape == self.shape else strided(self, *Layout.dense(shape))

    def transpose(self, order: Sequence[int]) -> Value:
        return strided(self, *Layout.dense(self.shape).transposed(order))

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        if self.shape == shape:
            return self
        strides = (0,) * (len(shape) - self.rank) + Layout.dense(self.shape).strides
        return strided(self, shape, strides)

    def __getitem__(self, key: Any) -> Value:
        return strided(self, *Layout.dense(self.shape).subscripted(key))

    # fmt: off
    def eq(self, other: Operand) -> Value: return apply("eq", self, other)
    def ne(self, other: Operand) -> Value: return apply("ne", self, other)
    def __lt__(self, other: Operand) -> Value: return apply("lt", self, other)
    def __le__(self, other: Operand) -> Value: return apply("le", self, other)
    def __gt__(self, other: Operand) -> Value: return apply("lt", other, self)
    def __ge__(self, other: Operand) -> Value: return apply("le", other, self)
    def __neg__(self) -> Value: return apply("negate", self)
    def __abs__(self) -> Value: return apply("abs", self)
    def __invert__(self) -> Value: return apply("not", self)
    def __add__(self, other: Operand) -> Value: return apply("add", self, other)
    def __radd__(self, other: Operand) -> Value: return apply("add", other, self)
    def __sub__(self, other: Operand) -> Value: return apply("subtract", self, other)
    def __rsub__(self, other: Operand) -> Value: return apply("subtract", other, self)
    def __mul__(self, other: Operand) -> Value: return apply("multiply", self, other)
    def __rmul__(self, other: Operand) -> Value: return apply("multiply", other, self)
    def __truediv__(self, other: Operand) -> Value: return apply("divide", self, other)
    def __rtruediv__(self, other: Operand) -> Value: return apply("divide", other, self)
    def __mod__(self, other: Operand) -> Value: return apply("remainder", self, other)
    def __and__(self, other: Operand) -> Value: return apply("and", self, other)
    def __or__(self, other: Operand) -> Value: return apply("or", self, other)
    def __xor__(self, other: Operand) -> Value: return apply("xor", self, other)
    def __lshift__(self, count: Operand) -> Value: return apply("shift_left", self, count)
    # fmt: on

    def __rshift__(self, count: Operand) -> Value:
        kind = "arithmetic" if self.dtype.kind == "i" else "logical"
        return apply(f"shift_right_{kind}", self, count)


Operand = Value | bool | int | float | complex
Rule = Callable[..., Value | Iterator[Value] | None]
_Rule = TypeVar("_Rule", bound=Rule)


class Rules(Table[Rule]):
    """The rules of a pass, by op. An instance is also the decorator that adds one.

    A rule takes the node, its operands and, by name, its attributes. It returns what replaces the
    node, which is rewritten in turn, or None to leave the node to the next rule. In a pass that
    can choose among them, it may yield several candidates instead.
    """

    def __call__(self, *ops: str, priority: int = 0) -> Callable[[_Rule], _Rule]:
        def register(rule: _Rule) -> _Rule:
            for op in ops:
                assert op in OPS, f"{op} is no op"
                self.add(op, rule, priority)
            return rule

        return register

    def unless(self, is_exempt: Callable[[Value], bool]) -> Rules:
        def guarded(rule: Rule) -> Rule:
            return lambda out, *xs, **attrs: None if is_exempt(out) else rule(out, *xs, **attrs)

        return Rules({op: list(map(guarded, rules)) for op, rules in self.items()})

    def then(self, *others: Rules) -> Rules:
        """The rules of them all, for one pass."""
        tables = (self, *others)
        return Rules({op: [r for t in tables for r in t.get(op, ())] for t in tables for op in t})


OPS: dict[str, Any] = {}  # The `Definition` of each. See `spec`.
serials = itertools.count()
simplifies = Rules()


def make(op: str, operands: Sequence[Value], dtype: DType, shape: Shape, **attrs: Any) -> Value:
    """The value of an op. Attributes must be hashable."""
    if 0 in shape and (op != "view" or operands[0].op != "constant"):
        return constant(0, dtype).broadcast_to(shape)
    node = Value(op, tuple(operands), dtype, shape, attrs)
    for rule in simplifies.get(op, ()):
        if isinstance(simpler := rule(node, *operands, **attrs), Value):
            return simpler
    return node


def make_many(
    op: str, operands: Sequence[Value], outputs: Sequence[Type], **attrs: Any
) -> list[Value]:
    """The results of an op that has any number of them."""
    node = make(op, operands, TOKEN, (), outputs=tuple(outputs), **attrs)
    return [make("result", [node], *output, index=i) for i, output in enumerate(outputs)]


def bundle(values: Sequence[Value]) -> Value:
    """What a rule returns to replace a node that has `outputs`."""
    return make("bundle", values, TOKEN, ())


def strided(x: Value, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
    """The elements of `x`, counted in row-major order, at `offset + sum(position * strides)`."""
    return make("view", [x], x.dtype, tuple(shape), layout=Layout.of(shape, strides, offset))


@functools.lru_cache(4096)
@np.errstate(all="ignore")
def _whole_number(number: int, dtype: DType) -> bytes:
    if dtype.is_integer:
        number = (number - dtype.lowest) % (1 << dtype.bits) + dtype.lowest
    return np.asarray(number, dtype.numpy).tobytes()


def constant(value: Any, dtype: DType) -> Value:
    """An array or scalar known at compile time. A Python integer wraps to fit."""
    if isinstance(value, int):
        return Value("constant", (), dtype, (), {"data": _whole_number(value, dtype)})
    with np.errstate(all="ignore"):
        array = np.asarray(value, dtype.numpy)
    data = array.tobytes()
    first = data[: dtype.numpy.itemsize].ljust(dtype.numpy.itemsize, b"\0")
    if data.startswith(first * min(array.size, 16)) and data == first * array.size:
        return make("constant", [], dtype, (), data=first).broadcast_to(array.shape)
    return make("constant", [], dtype, array.shape, data=data)


def aligned(operands: Sequence[Operand], dtype: DType) -> list[Value]:
    values = [x if isinstance(x, Value) else constant(x, dtype) for x in operands]
    shapes = {x.shape for x in values}
    if len(shapes) == 1:
        return values
    rank = max(map(len, shapes))
    extents = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    shape = tuple(max(set(column) - {1}, default=1) for column in extents)
    return [x.broadcast_to(shape) for x in values]


def apply(op: str, *operands: Operand) -> Value:
    """An elementwise op whose operands are of one type."""
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    values = aligned(operands, dtype)
    assert values[0].dtype is values[-1].dtype, (op, values)
    tests = op in COMPARISONS or op == "is_finite"
    return make(op, values, BOOL if tests else dtype, values[0].shape)
