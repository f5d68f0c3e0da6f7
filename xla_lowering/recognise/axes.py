"""Tidies the axes of arithmetic, so that `keepdims`, a batch of one and `vmap` hide nothing."""

from __future__ import annotations

from collections.abc import Sequence

from xla_lowering.ir import ops, views
from xla_lowering.ir.value import ELEMENTWISE, Rules, Value, make

tidies_axes = Rules()


@tidies_axes(*ELEMENTWISE)
def elementwise(out: Value, *operands: Value) -> Value | None:
    if 1 not in out.shape:
        return None
    smaller = list(map(views.squeeze, operands))
    return make(out.op, smaller, out.dtype, smaller[0].shape).reshape(*out.shape)


@tidies_axes("reduce")
def reduce(out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if 1 not in x.shape:
        return None
    kept = [axis for axis, n in enumerate(x.shape) if n != 1]
    moved = [i for i, axis in enumerate(kept) if axis in axes]
    return ops.reduce(views.squeeze(x), kind, moved).reshape(*out.shape)


@tidies_axes("subtract")
def maximum_as_it_is_read(out: Value, x: Value, shift: Value) -> Value | None:
    """`vmap` moves its axis to the front between taking a row's maximum and subtracting it."""
    greatest, order = shift.base, views.memory_order(x)
    if greatest.op != "reduce" or x.op != "view" or greatest.operands[0] is not x.base:
        return None
    kind, axes = greatest.attrs["kind"], greatest.attrs["axes"]
    if kind != "maximum" or x.transpose(order).layout != x.base.layout:
        return None

    def spread(reduced: Value, shape: tuple[int, ...], along: Sequence[int]) -> Value:
        return views.broadcast_in_dim(reduced, shape, [a for a in range(x.rank) if a not in along])

    if shift.transpose(order).layout != spread(greatest, x.base.shape, axes).layout:
        return None
    moved = sorted(order[axis] for axis in axes)
    return x - spread(ops.reduce(x, kind, moved), x.shape, moved)


@tidies_axes("add")
def sum_before_its_transpose(out: Value, x: Value, y: Value) -> Value | None:
    """Under `vmap`, a gradient transposes each of its terms and then adds them."""
    order = views.memory_order(x)
    terms = [each.transpose(order) for each in (x, y)]
    if order == sorted(order) or terms[0] is not x.base or terms[1] is not y.base:
        return None
    return views.untranspose(x.base + y.base, order)
