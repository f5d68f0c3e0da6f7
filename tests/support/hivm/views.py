"""The ops that make memrefs, and that reach single elements of them."""

import json
import math

import numpy as np

from support.hivm.errors import Unsupported, require
from support.hivm.memory import BLOCK, CAPACITY, Buffer, Memref, dense_strides, round_up
from support.hivm.scalars import held
from support.hivm.steps import builds, pure
from support.hivm.syntax import memref_type


def _filled(static, dynamic):
    """Returns `static`, with the next of an iterator in place of each None."""
    return tuple(next(dynamic) if entry is None else entry for entry in static)


def _typed(result, view, sizes, strides):
    """Returns a reshaped view. The type decides the stride of an axis of one element."""
    if result.strides is None:
        strides = dense_strides(sizes)
    else:
        strides = [own if typed is None else typed for own, typed in zip(strides, result.strides)]
    return Memref(view.buffer, view.dtype, view.base, view.offset, tuple(sizes), tuple(strides))


@builds("hivm.hir.pointer_cast")
def _allocate(op):
    result = memref_type(op.result_type)
    if result.space not in CAPACITY or len(op.operands) != 1 + result.sizes.count(None):
        raise Unsupported(f"{op.name}{op.text}")
    bits = 1 if result.dtype.kind == "b" else 8 * result.dtype.itemsize

    def step(values, core):
        start, *dynamic = [values[name] for name in op.operands]
        sizes = _filled(result.sizes, iter(dynamic))
        stop = start + round_up(math.prod(sizes) * bits, 8 * BLOCK) // 8
        require(stop <= CAPACITY[result.space], f"a buffer ends outside {result.space}")
        buffer = Buffer(core.memory(result.space), result.space, start, stop)
        values[op.results[0]] = Memref(buffer, result.dtype, start, 0, sizes, dense_strides(sizes))

    return step


@builds("memref.cast", "memref.memory_space_cast")
def _cast(op):
    (source,), (result,) = op.operands, op.results

    def step(values, core):
        values[result] = values[source]

    return step


@builds("hivm.hir.bitcast")
def _bitcast(op):
    dtype = memref_type(op.result_type).dtype
    return pure(op, lambda view: view._replace(dtype=dtype))


@builds("memref.view")
def _view(op):
    result = memref_type(op.result_type)

    def view(source, shift, *dynamic):
        sizes = _filled(result.sizes, iter(dynamic))
        base = source.base + shift
        return Memref(source.buffer, result.dtype, base, 0, sizes, dense_strides(sizes))

    return pure(op, view)


def _window(op):
    """Returns a function from an op's dynamic operands to its offsets, sizes and strides."""
    static = [op.integers(f"static_{name}") for name in ("offsets", "sizes", "strides")]

    def window(operands):
        dynamic = iter(operands)
        return [_filled(entries, dynamic) for entries in static]

    return window


@builds("memref.reinterpret_cast")
def _reinterpret(op):
    window = _window(op)

    def reinterpret(source, *dynamic):
        (offset,), sizes, strides = window(dynamic)
        return Memref(source.buffer, source.dtype, source.base, offset, sizes, strides)

    return pure(op, reinterpret)


@builds("memref.subview")
def _subview(op):
    result, window = memref_type(op.result_type), _window(op)
    kept = []
    for axis, size in enumerate(op.integers("static_sizes")):
        if size != 1 or result.sizes[len(kept) : len(kept) + 1] == (1,):
            kept.append(axis)

    def subview(source, *dynamic):
        offsets, sizes, steps = window(dynamic)
        offset = source.offset + sum(i * stride for i, stride in zip(offsets, source.strides))
        strides = [source.strides[axis] * steps[axis] for axis in kept]
        moved = source._replace(offset=offset)
        return _typed(result, moved, [sizes[axis] for axis in kept], strides)

    return pure(op, subview)


def _groups(op):
    return json.loads(op.find(r"reassociation = (\[[\[\]\d, ]*\])"))


@builds("memref.collapse_shape")
def _collapse(op):
    result, groups = memref_type(op.result_type), _groups(op)

    def collapse(source):
        sizes, strides = [], []
        for group in groups:
            long = [axis for axis in group if source.sizes[axis] != 1]
            sizes.append(math.prod(source.sizes[axis] for axis in group))
            strides.append(source.strides[max(long or group)])
        return _typed(result, source, sizes, strides)

    return pure(op, collapse)


@builds("memref.expand_shape")
def _expand(op):
    result, groups = memref_type(op.result_type), _groups(op)
    static = op.integers("static_output_shape")

    def expand(source, *dynamic):
        sizes = _filled(static, iter(dynamic))
        strides = []
        for group, stride in zip(groups, source.strides):
            strides += [stride * step for step in dense_strides([sizes[axis] for axis in group])]
        return _typed(result, source, sizes, strides or dense_strides(sizes))

    return pure(op, expand)


@builds("memref.dim")
def _dim(op):
    return pure(op, lambda view, axis: view.sizes[axis])


@builds("memref.extract_strided_metadata")
def _metadata(op):
    def step(values, core):
        view = values[op.operands[0]]
        origin = view._replace(offset=0, sizes=(), strides=())
        values.update(zip(op.results, [origin, view.offset, *view.sizes, *view.strides]))

    return step


def _element(view, indices):
    """Returns a view of one element. The scalar unit takes a bool for a byte."""
    offset = view.offset + sum(i * stride for i, stride in zip(indices, view.strides))
    dtype = np.dtype(np.uint8) if view.dtype.kind == "b" else view.dtype
    return Memref(view.buffer, dtype, view.base, offset, (), ())


@builds("memref.load")
def _load(op):
    def step(values, core):
        view, *indices = [values[name] for name in op.operands]
        value = held(_element(view, indices).read()[()])
        values[op.results[0]] = value & 1 if view.dtype.kind == "b" else value
        core.tally.scalar[f"memref.load from {view.buffer.space}"] += 1
        if view.buffer.space == "gm":
            core.tally.loaded += view.dtype.itemsize

    return step


@builds("memref.store")
def _store(op):
    def step(values, core):
        value, view, *indices = [values[name] for name in op.operands]
        _element(view, indices).write(value)
        core.tally.scalar[f"memref.store to {view.buffer.space}"] += 1
        if view.buffer.space == "gm":
            core.tally.stored += view.dtype.itemsize

    return step
