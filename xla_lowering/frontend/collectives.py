"""The collectives, partition_id and replica_id, in a program that has been partitioned."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from xla_lowering.errors import InvalidInput
from xla_lowering.frontend.attributes import parse_dense
from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import custom_calls, imports
from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Groups
from xla_lowering.ir.dtypes import I64, U32
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.imported import EXCHANGES
from xla_lowering.ir.value import Type, Value, make_many

_STRING = r'"(?:[^"\\]|\\.)*"'


def _process_grid(op: Op) -> np.ndarray:
    """The index of each device, by replica and partition."""
    attributes = op.importer.attributes
    names = "mhlo.num_replicas", "mhlo.num_partitions"
    replicas, partitions = (attributes[name].value if name in attributes else 1 for name in names)
    return np.arange(replicas * partitions).reshape(replicas, partitions)


def _mesh_groups(op: Op, text: str) -> np.ndarray:
    """The groups that run along some axes of a mesh, which is how JAX 0.12 states them."""
    named = re.search(r"mesh = @(\w+)", text)
    if not named or "sub_axis" in text or "device_ids" in (mesh := op.importer.meshes[named[1]]):
        raise op.unsupported(f"over {text}")
    sizes = {name: int(size) for name, size in re.findall(rf"({_STRING})=(\d+)", mesh)}
    axes = [list(sizes).index(name) for name in re.findall(rf"name = ({_STRING})", text)]
    ids = np.arange(math.prod(sizes.values())).reshape(*sizes.values())
    members = math.prod(ids.shape[axis] for axis in axes)
    return np.moveaxis(ids, axes, range(-len(axes), 0)).reshape(-1, members)


def _process_groups(op: Op, grid: np.ndarray) -> list[np.ndarray]:
    permutes = op.name == "collective_permute"
    name = "source_target_pairs" if permutes else "replica_groups"
    listed = _mesh_groups(op, text) if "mesh_axes" in (text := str(op[name])) else op.array(name)
    channel = (
        re.search(r"handle = (\d+)", str(op["channel_handle"])) if "channel_handle" in op else None
    )

    def groups_of(count: int) -> list[np.ndarray]:
        return list(listed) if listed.size or permutes else [np.arange(count)]

    replicas, partitions = grid.shape
    if not channel or not int(channel[1]):  # cross_replica
        return [grid[group, p] for group in groups_of(replicas) for p in range(partitions)]
    if "use_global_device_ids" in op:  # flattened_ids
        return groups_of(grid.size)
    if op.name in ("all_reduce", "all_gather", "reduce_scatter"):  # cross_replica_and_partition
        return [grid[group].T.ravel() for group in groups_of(replicas)]
    return [grid[r, group] for group in groups_of(partitions) for r in range(replicas)]


def _groups(op: Op) -> Groups:
    # Groups of unequal sizes, which only all_reduce may have, are padded with -1.
    return tuple(tuple(map(int, g[g >= 0])) for g in _process_groups(op, _process_grid(op)))


def _size(op: Op) -> int:
    return max(map(len, _groups(op)), default=1)


def _exchange(op: Op, x: Value, shape: Shape) -> Value:
    attrs: dict[str, Any] = {"groups": _groups(op), "devices": _process_grid(op).size}
    operands = [x, op.importer.effects]
    if op.name not in EXCHANGES:
        body, captures = op.body()
        operands, attrs["regions"] = [captures, *operands], (body,)
    types = [Type(x.dtype, shape), op.importer.effects.type]
    result, op.importer.effects = make_many(op.name, operands, types, **attrs)
    return result


def _split(x: Value, axis: int, count: int) -> Value:
    """Equal parts of `axis`, along a new first axis."""
    parts = x.reshape(*ops.with_extent(x.shape, axis, count, x.shape[axis] // count))
    return views.move_axis(parts, axis, 0)


def _join(parts: Value, axis: int) -> Value:
    count, shape = parts.shape[0], parts.shape[1:]
    joined = ops.with_extent(shape, axis, count * shape[axis])
    return views.move_axis(parts, 0, axis).reshape(*joined)


@imports("all_reduce", "collective_permute", "collective_broadcast")
def of_one_shape(op: Op, *operands: Value) -> list[Value]:
    return [_exchange(op, x.astype(of.dtype), x.shape) for x, of in zip(operands, op.types)]


@imports("reduce_scatter")
def reduce_scatter(op: Op, x: Value) -> Value:
    parts = _split(x.astype(op.type.dtype), op["scatter_dimension"].value, _size(op))
    return _exchange(op, parts, parts.shape[1:])


@imports("all_gather")
def all_gather(op: Op, *operands: Value) -> list[Value]:
    size, axis = _size(op), op["all_gather_dim"].value
    return [_join(_exchange(op, x, (size, *x.shape)), axis) for x in operands]


@imports("all_to_all")
def all_to_all(op: Op, *operands: Value) -> list[Value]:
    parts = [_split(x, op["split_dimension"].value, _size(op)) for x in operands]
    return [_join(_exchange(op, x, x.shape), op["concat_dimension"].value) for x in parts]


@custom_calls("ragged_all_to_all")
def ragged_all_to_all(op: Op, x: Value, target: Value, *lists: Value) -> Value:
    config = op["mhlo.backend_config" if "mhlo.backend_config" in op else "backend_config"]
    text, grid = str(listed := config["replica_groups"]), _process_grid(op)
    if "mesh_axes" in text:
        listed = _mesh_groups(op, text)
    else:
        of = Type(I64, tuple(listed.type.shape))
        listed = np.broadcast_to(parse_dense(text, of), of.shape)
    rows = grid if "channel_id" in config else grid.T  # Across partitions, or across replicas.
    groups = tuple(tuple(map(int, row[group])) for group in listed for row in rows)
    attrs: dict[str, Any] = {"groups": groups, "devices": grid.size}
    size, token = len(groups[0]), op.importer.effects
    if lists[0].size % size:
        raise InvalidInput(
            f"ragged_all_to_all has {lists[0].size} slices for {size} devices\n  in {op.source}"
        )
    if not (x.size and target.size and lists[0].size):
        return target
    starts, sizes, peers_starts, received = (each.astype(I64) for each in lists)
    # Only its sender knows where a slice goes.
    told = ops.stack([peers_starts, sizes], 1).reshape(size, -1, 2)
    heard, token = make_many("all_to_all", [told, token], [told.type, token.type], **attrs)
    heard = heard.reshape(-1, 2)
    slices = ops.stack([starts, sizes, heard[:, 0], received, heard[:, 1]], 1)
    result, op.importer.effects = make_many(
        "ragged_all_to_all", [x, token, target, slices], [target.type, token.type], **attrs
    )
    return result


@imports("replica_id", "partition_id")
def process_id(op: Op) -> Value:
    ids = np.indices(_process_grid(op).shape)[int(op.name == "partition_id")].ravel()
    return ops.take(ops.constant(ids, U32), ops.device_index(), 0)
