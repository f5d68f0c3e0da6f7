"""The rewrites that `make` tries on every new node. None of them changes a bit of any result."""

from __future__ import annotations

import functools
from typing import Any

from xla_lowering.ir import layout as layouts
from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import BOOL, F32, F64, HALVES, DType
from xla_lowering.ir.evaluate import evaluate
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import COMPARISONS, ELEMENTWISE, SHIFTS, Value, bundle, make, simplifies

# The ops whose result is the same number on every machine.
_EXACT = COMPARISONS | {"add", "subtract", "multiply", "negate", "and", "or", "xor", "not"}
_DEEPEST_VIEW = 16  # Each of a long chain of appends must not search all before it.
# What arithmetic means on booleans.
_LOGICAL = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and", "subtract": "xor"}


@simplifies("view")
def fold_view(out: Value, x: Value, *, layout: Layout) -> Value | None:
    if not out.size:
        return None
    for _ in range(_DEEPEST_VIEW):
        if out.shape == x.shape and layout.is_dense:
            return x
        if not (inner := _look_through(x, layout)):
            break
        x, layout = inner
    if x.op == "constant" and x.shape and not any(layout.strides):
        return ops.full(out.shape, ops.array_of(x).flat[layout.offset], x.dtype)
    if x.op == "iota" and not any(layout.strides):
        return ops.full(out.shape, layout.offset, x.dtype)
    return None if x is out.base else Value("view", (x,), *out.type, {"layout": layout})


def _look_through(x: Value, layout: Layout) -> tuple[Value, Layout] | None:
    """A view of a view, or of one part of a concatenation, as a view of what is behind that."""
    if x.op == "view":
        composed = layouts.compose(layout, x.layout)
        return composed and (x.base, Layout.of(*composed))
    if x.op != "concatenate" or not (position := layouts.coordinates(layout, x.shape)):
        return None
    axis, start = x.attrs["axis"], 0
    along = position[axis]
    for part in x.operands:
        if start <= along.least and along.greatest < start + part.shape[axis]:
            position[axis] = along._replace(first=along.first - start)
            return part, Layout.of(
                *layouts.locate(layout.shape, position, Layout.dense(part.shape))
            )
        start += part.shape[axis]
    return None


@simplifies("concatenate")
def rejoin(out: Value, first: Value, second: Value, *rest: Value, axis: int) -> Value | None:
    """Consecutive slices of one array are a slice of it."""
    if first.base is not second.base:
        return None
    stride, remainder = divmod(second.layout.offset - first.layout.offset, first.shape[axis])
    strides = ops.with_extent(first.layout.strides, axis, stride)
    offset = first.layout.offset
    for part in (first, second, *rest):
        if remainder or (part.base, part.layout) != (
            first.base,
            Layout.of(part.shape, strides, offset),
        ):
            return None
        offset += stride * part.shape[axis]
    return views.strided(first.base, out.shape, strides, first.layout.offset)


@simplifies(*ELEMENTWISE)
def compute_before_broadcasting(out: Value, *operands: Value) -> Value | None:
    if not all(x.op == "view" for x in operands):
        return None
    varies = [any(strides) for strides in zip(*(x.layout.strides for x in operands))]
    if all(varies):
        return None
    smaller = [x[tuple(slice(None) if v else 0 for v in varies)] for x in operands]
    result = make(out.op, smaller, out.dtype, smaller[0].shape)
    return views.broadcast_in_dim(result, out.shape, [i for i, v in enumerate(varies) if v])


@simplifies(*_LOGICAL)
def boolean_arithmetic(out: Value, a: Value, b: Value) -> Value | None:
    return ops.apply(_LOGICAL[out.op], a, b) if out.dtype is BOOL else None


@simplifies("reduce")
def boolean_reduction(out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    return ops.reduce(x, _LOGICAL[kind], axes) if x.dtype is BOOL and kind in _LOGICAL else None


@simplifies(*_EXACT, "maximum", "minimum", "divide", "sqrt")
def fold_scalars(out: Value, *operands: Value) -> Value | None:
    if out.shape or not all(x.op == "constant" and x.dtype.acl is not None for x in operands):
        return None
    if out.op in ("maximum", "minimum") and not out.dtype.is_integer:
        return None
    if out.op in ("divide", "sqrt") and out.dtype not in (F32, F64):
        return None
    return ops.constant(evaluate(out, *map(ops.scalar_of, operands)), out.dtype)


@simplifies("real", "imag")
def part_of_a_number(out: Value, z: Value) -> Value | None:
    number = ops.scalar_of(z)
    return None if number is None else ops.full(out.shape, evaluate(out, number), out.dtype)


@simplifies("convert", "bitcast")
def fold_conversion(out: Value, x: Value) -> Value | None:
    if x.dtype.acl is None or out.dtype.acl is None:
        return None
    if out.op == "bitcast" == x.op:
        return x.operands[0].bitcast(out.dtype)
    if x.op != "constant" or x.shape:
        return None
    if out.op == "bitcast":
        return make("constant", [], out.dtype, (), **x.attrs)
    return ops.constant(evaluate(out, ops.array_of(x)), out.dtype)


@simplifies("convert")
def there_and_back(out: Value, x: Value) -> Value | None:
    origin = views.narrowest(x) if out.dtype in HALVES else x
    return origin if origin.dtype is out.dtype else None


@functools.cache
def _neutral(op: str, dtype: DType) -> bytes:
    """-0.0 + 0.0 is 0.0, so the identity of a float sum is -0.0."""
    return ops.constant(-0.0 if op == "add" else ops.identity(op, dtype), dtype).attrs["data"]


@simplifies("add", "multiply", "maximum", "minimum", "and", "or", "xor")
def drop_identity(out: Value, a: Value, b: Value) -> Value | None:
    if out.dtype.acl is None:
        return None
    for x, other in ((a, b), (b, a)):
        if other.base.op == "constant" and not other.base.shape:
            if other.base.attrs["data"] == _neutral(out.op, out.dtype):
                return x
            if out.dtype is BOOL and out.op != "xor":
                return other
    return None


@simplifies("subtract", *SHIFTS)
def drop_zero(out: Value, x: Value, amount: Value) -> Value | None:
    return x if ops.is_zero(amount) and out.dtype.acl is not None else None


@simplifies("eq", "ne")
def compare_with_itself(out: Value, a: Value, b: Value) -> Value | None:
    return ops.full(out.shape, out.op == "eq", BOOL) if a is b and a.dtype.kind in "biu" else None


@simplifies("not")
def double_negation(out: Value, x: Value) -> Value | None:
    return x.operands[0] if x.op == "not" else None


@simplifies("select")
def known_choice(out: Value, condition: Value, on_true: Value, on_false: Value) -> Value | None:
    if (known := ops.scalar_of(condition)) is not None:
        return on_true if known else on_false
    if out.dtype is BOOL and (ops.scalar_of(on_true), ops.scalar_of(on_false)) == (True, False):
        return condition
    is_one_number = ops.scalar_of(on_true) is not None and on_true.base.attrs == on_false.base.attrs
    return on_true if on_true is on_false or is_one_number else None


@simplifies("take")
def take_one(out: Value, x: Value, index: Value, *, axis: int) -> Value | None:
    position = 0 if x.shape[axis] == 1 else ops.scalar_of(index)
    if position is None:
        return None
    return views.along(x, axis, slice(int(position), int(position) + 1)).broadcast_to(out.shape)


@simplifies("dynamic_slice", "dynamic_update_slice")
def whole_or_nothing(out: Value, x: Value, first: Value | None = None, *_: Value) -> Value | None:
    if out.op == "dynamic_slice":
        return x if out.shape == x.shape else None
    assert first is not None
    return first if first.shape == x.shape else None if first.size else x


@simplifies("after")
def nothing_to_hold_back(out: Value, x: Value, barrier: Value) -> Value | None:
    if x.op == "view":
        return views.strided(make("after", [x.base, barrier], *x.base.type), *x.layout)
    if x.op == "after":  # The new barrier waits for the old one.
        return make("after", [x.operands[0], barrier], *x.type)
    return x if x.op == "constant" else None


@simplifies("case")
def known_branch(out: Value, index: Value, *captures: Value, **attrs: Any) -> Value | None:
    if (known := ops.scalar_of(index)) is None:
        return None
    branches = attrs["regions"]
    return bundle(branches[int(known) if 0 <= int(known) < len(branches) else -1](*captures))


@simplifies("result")
def unbundle(out: Value, node: Value, *, index: int) -> Value | None:
    return node.operands[index] if node.op == "bundle" else None
