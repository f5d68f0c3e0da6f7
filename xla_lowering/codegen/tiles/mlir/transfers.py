"""Copies between an array and a tile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_lowering.codegen.tiles.language import Transfer
from xla_lowering.codegen.tiles.mlir.text import Name, Text, bracketed, element, from_row, mlir_type
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.value import Type, Value

Size = int | str  # A number, or the name of an index.

_ATOMICS = {"add": ("add", "addi"), "maximum": ("max", "maxsi")}


class _Memref(NamedTuple):
    name: str
    type: str


class _Part(NamedTuple):
    """The part of a tile that one copy moves, and where that lies in the array."""

    start: str  # Its first row.
    sizes: Sequence[Size]
    array: _Memref


def _dimensions(sizes: Sequence[Size], dtype: DType) -> str:
    return "".join(f"{n if isinstance(n, int) else '?'}x" for n in sizes) + element(dtype)


def _window(
    text: Text, array: int, dtype: DType, offset: str, sizes: Sequence[Size], strides: Sequence[int]
) -> _Memref:
    of = f"memref<{_dimensions(sizes, dtype)}, strided<{list(strides)}, offset: ?>>"
    how = f"offset: [{offset}], sizes: {bracketed(sizes)}, strides: {list(strides)}"
    whole = f"memref<?x{element(dtype)}>"
    return _Memref(
        text.raw(f"memref.reinterpret_cast %array{array} to {how} : {whole} to {of}"), of
    )


def _for_each_part(
    text: Text,
    transfer: Transfer,
    dtype: DType,
    operands: Sequence[Name],
    copy: Callable[[_Part], None],
) -> None:
    offset, counts, shifts = transfer.parts_of(operands)
    start = text.index(offset)
    sizes: list[Size] = [text.index(n) if n.number is None else int(n.number) for n in counts]
    if not transfer.goes_by_rows:
        strides = [transfer.stride, 1][-len(sizes) :]
        return copy(_Part("0", sizes, _window(text, transfer.array, dtype, start, sizes, strides)))

    def one_row(row: str) -> None:
        steps = [(text.index(text.element(x, [row])), n) for x, n in zip(shifts, transfer.factors)]
        at = start
        for count, factor in [(row, transfer.stride), *steps]:
            step = text.raw(f"arith.muli {count}, {text.index(factor)} : index")
            at = text.raw(f"arith.addi {at}, {step} : index")
        one = [1, sizes[1]]
        copy(_Part(row, one, _window(text, transfer.array, dtype, at, one, [transfer.shape[1], 1])))

    text.loop(text.index(0), text.index(counts[0]), text.index(1), one_row)


def _within(text: Text, buffer: _Memref, of: Type, part: _Part) -> _Memref:
    if tuple(part.sizes) == of.shape:
        return buffer
    strides = [of.shape[-1], 1][-len(part.sizes) :]
    layout = f"strided<{strides}{'' if part.start == '0' else ', offset: ?'}>"
    kind = f"memref<{_dimensions(part.sizes, of.dtype)}, {layout}>"
    how = f"{buffer.name}{from_row(part.start, part.sizes)} : {buffer.type} to {kind}"
    return _Memref(text.raw(f"memref.subview {how}"), kind)


def load(text: Text, node: Value, operands: Sequence[Name]) -> Name:
    transfer, dtype = node.attrs["transfer"], node.dtype
    if not node.shape:
        one = _window(text, transfer.array, dtype, text.index(operands[0]), [1], [1])
        return text.define(f"memref.load {one.name}[{text.index(0)}] : {one.type}", node.type)
    of = mlir_type(node.type, "memref")
    buffer = _Memref(text.raw(f"memref.alloc() : {of}"), of)

    def copy(part: _Part) -> None:
        to = _within(text, buffer, node.type, part)
        text.write(f"memref.copy {part.array.name}, {to.name} : {part.array.type} to {to.type}")

    _for_each_part(text, transfer, dtype, operands, copy)
    return text.define(f"bufferization.to_tensor {buffer.name} restrict writable : {of}", node.type)


def store(text: Text, node: Value, operands: Sequence[Name]) -> None:
    transfer, tile = node.attrs["transfer"], operands[-1]
    dtype = tile.type.dtype

    def copy(part: _Part) -> None:
        source, of, to = tile.name, f"tensor<{_dimensions(part.sizes, dtype)}>", part.array
        if tuple(part.sizes) != tile.type.shape:
            cut = f"{source}{from_row(part.start, part.sizes)} : {tile.mlir_type} to {of}"
            source = text.raw(f"tensor.extract_slice {cut}")
        how = f"{source} in writable {to.name} : ({of}, {to.type}) -> ()"
        text.write(f"bufferization.materialize_in_destination {how}")

    def update(part: _Part) -> None:
        of = mlir_type(tile.type, "memref")
        buffer = _Memref(text.raw(f"bufferization.to_memref {tile} read_only : {of}"), of)
        new = _within(text, buffer, tile.type, part)
        _atomic(text, transfer.atomic, dtype, len(part.sizes), new, part.array)

    _for_each_part(text, transfer, dtype, operands, update if transfer.atomic else copy)


def _atomic(text: Text, kind: str, dtype: DType, rank: int, update: _Memref, to: _Memref) -> None:
    name, opcode = ("fadd", "addf") if dtype.is_float else _ATOMICS[kind]
    axes, number = ", ".join("ij"[:rank]), element(dtype)
    maps = bracketed([f"affine_map<({axes}) -> ({axes})>"] * 3)
    iterators = bracketed(['"parallel"'] * rank)
    head = (
        f"linalg.generic {{indexing_maps = {maps}, iterator_types = {iterators}}} "
        f"ins({to.name}, {update.name} : {to.type}, {update.type}) outs({to.name} : {to.type}) "
        f'attrs = {{GenericAtomicRMW = "{name}"}}'
    )
    with text.region(head):
        text.write(f"^bb0(%old: {number}, %new: {number}, %out: {number}):")
        text.write(f"linalg.yield {text.raw(f'arith.{opcode} %old, %new : {number}')} : {number}")
