"""An all_reduce of which each device keeps a part of its own is a reduce_scatter: half the traffic.

XLA's partitioner writes every sharded gradient as the whole sum and a slice at the device's offset.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from xla_lowering.ir import ops, views
from xla_lowering.ir.evaluate import EVALUATED, evaluate
from xla_lowering.ir.graph import ancestors, monoid_of, remake
from xla_lowering.ir.matching import Finders, Match, Users, replacing
from xla_lowering.ir.value import Type, Value, make, make_many

joins = Finders()  # These come first.
scatters = Finders()


def _on_each_device(x: Value, devices: int) -> np.ndarray | None:
    """The values of an integer that depends on nothing but the device."""
    known: dict[Value, Any] = {}
    for node in ancestors([x]):
        operands: list[Any] = [known.get(each) for each in node.operands]
        if node.op == "device_index":
            known[node] = np.arange(devices)
        elif node.op == "result" and node.operands[0].op == "device_index":
            known[node] = operands[0]
        elif node.dtype.kind not in "biu" or any(each is None for each in operands):
            return None
        elif node.op in ("constant", "iota") and node.rank <= 1:  # A number, or a table.
            known[node] = ops.array_of(node) if node.op == "constant" else np.arange(node.size)
        elif node.size == 1 and node.op in ("take", "dynamic_slice") and node.operands[0].size > 1:
            known[node] = np.take(operands[0], operands[1].astype(np.int64), mode="clip")
        elif node.op == "view" and node.size == node.base.size == 1:
            known[node] = operands[0]
        elif node.op in EVALUATED and node.size == 1:
            known[node] = evaluate(node, *operands)
            if node.op in ("divide", "remainder") and not np.all(operands[1]):
                return None
        else:
            return None
    return np.broadcast_to(known[x], devices).astype(np.int64)


@joins("all_reduce")
def join_the_axes(node: Value, users: Users) -> Iterator[Match]:
    """XLA sums over one axis of a mesh at a time."""
    (captures, x, token), monoid = node.operands, monoid_of(node.attrs["regions"][0])
    groups = [sorted(group) for group in node.attrs["groups"]]
    while monoid and x.op == token.op == "result" and None not in map(users.only, (x, token)):
        first = x.operands[0]
        if first.op != "all_reduce" or token.operands[0] is not first:
            break
        peers = {device: group for group in first.attrs["groups"] for device in group}
        joined = {tuple(sorted(d for device in each for d in peers[device])) for each in groups}
        is_partition = sorted(d for group in joined for d in group) == sorted(peers)
        if monoid_of(first.attrs["regions"][0]) != monoid or not is_partition:
            break
        groups, (_, x, token) = sorted(map(list, joined)), first.operands
    if x is not node.operands[1]:
        attrs: Any = node.attrs | {"groups": tuple(map(tuple, groups))}
        yield Match(node, [captures, x, token], lambda *xs: make(node.op, xs, *node.type, **attrs))


@scatters("all_reduce")
def scatter_the_sum(node: Value, users: Users) -> Iterator[Match]:
    (captures, x, token), results = node.operands, {r.attrs["index"]: r for r in users[node]}
    if len(results) < 2 or len(set(map(len, node.attrs["groups"]))) != 1:
        return
    # What only moves elements may come before the sum, and a conversion after the slice.
    whole, types, is_sum = results[0], [], monoid_of(node.attrs["regions"][0]) == "add"
    while (user := users.only(whole)) is not None and user.op != "dynamic_slice":
        if user.op == "convert":
            types.append(user.dtype)
        elif user.op == "view" and user.size <= whole.size:
            x = views.strided(x, *user.layout)
        elif user.op == "pad" and is_sum and not types and ops.is_zero(user.operands[1]):
            x = remake(user, [x, user.operands[1]])
        else:
            return
        whole = user
    if user is None or user.operands[0] is not whole:
        return
    if (division := _division(user, np.array(node.attrs["groups"]), node.attrs["devices"])) is None:
        return
    axes, members = division

    def over(op: str, y: Value, token: Value, groups: np.ndarray) -> list[Value]:
        listed = tuple(map(tuple, groups.reshape(-1, groups.shape[-1]).tolist()))
        outputs = Type(y.dtype, user.shape), token.type
        attrs = {"groups": listed, **{k: node.attrs[k] for k in ("devices", "regions")}}
        return make_many(op, [captures, y, token], outputs, **attrs)

    part, token = over("reduce_scatter", _parts(x, user, axes), token, members.swapaxes(1, 2))
    if members.shape[2] > 1:  # Replicas share each part.
        part, token = over("all_reduce", part, token, members)
    for dtype in types:
        part = part.astype(dtype)
    yield from (replacing(user, part), replacing(results[1], token))


def _division(part: Value, groups: np.ndarray, devices: int) -> tuple[list[int], np.ndarray] | None:
    """The axes that each group divides evenly, and the devices by group, part and replica."""
    (whole, *starts), axes, number = part.operands, [], np.zeros(devices, int)
    for axis, (extent, size) in enumerate(zip(whole.shape, part.shape)):
        if extent == size:
            continue
        if (start := _on_each_device(starts[axis], devices)) is None:
            return None
        start = start.clip(0, extent - size)
        if (start[groups] != start[groups[:, :1]]).any():
            if extent % size or (start % size).any():
                return None
            axes.append(axis)
            number = number * (extent // size) + start // size
    count = math.prod(whole.shape[axis] // part.shape[axis] for axis in axes)
    if not axes or groups.shape[1] % count:
        return None
    order = np.argsort(number[groups], axis=1, kind="stable")
    members = np.take_along_axis(groups, order, 1).reshape(len(groups), count, -1)
    return (axes, members) if (number[members] == np.arange(count)[:, None]).all() else None


def _parts(x: Value, part: Value, axes: list[int]) -> Value:
    """What each member of a group would keep of `x`, along a new first axis."""
    zero, starts = ops.constant(0, part.operands[1].dtype), part.operands[1:]
    shape = tuple(x.shape[axis] if axis in axes else n for axis, n in enumerate(part.shape))
    x = ops.dynamic_slice(x, [zero if a in axes else at for a, at in enumerate(starts)], shape)
    split = x.reshape(
        *(n for extent, size in zip(shape, part.shape) for n in (extent // size, size))
    )
    order = [*range(0, split.rank, 2), *range(1, split.rank, 2)]
    return split.transpose(order).reshape(-1, *part.shape)
