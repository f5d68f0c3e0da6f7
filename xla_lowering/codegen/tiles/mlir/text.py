"""Lines of MLIR, and the ops of its upstream dialects that make and cut tensors."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import BOOL, DType
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Type


def element(dtype: DType) -> str:
    return dtype.name.removeprefix("u")


def mlir_type(of: Type, container: str = "") -> str:
    """Unless it is given a container, a value of rank 0 is a scalar."""
    if not of.shape and not container:
        return element(of.dtype)
    return f"{container or 'tensor'}<{''.join(f'{n}x' for n in of.shape)}{element(of.dtype)}>"


class Name(NamedTuple):
    name: str
    type: Type
    number: Any = None  # If it is a constant.

    def __str__(self) -> str:
        return self.name

    @property
    def mlir_type(self) -> str:
        return mlir_type(self.type)


def listed(names: Sequence[Name]) -> str:
    return f"{', '.join(map(str, names))} : {', '.join(x.mlir_type for x in names)}"


def bracketed(items: Sequence[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


class Text:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth, self._serials = 1, itertools.count()

    def write(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextlib.contextmanager
    def region(self, head: str) -> Iterator[None]:
        self.write(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.write("}")

    def carry(self, of: Type) -> Name:
        return Name(f"%v{next(self._serials)}", of)

    def raw(self, op: str) -> str:
        """Returns the name of what is neither a tile nor a number: an index, or a memref."""
        name = f"%v{next(self._serials)}"
        self.write(f"{name} = {op}")
        return name

    def define(self, op: str, of: Type) -> Name:
        return Name(self.raw(op), of)

    def constant(self, number: Any, dtype: DType) -> Name:
        number = ops.scalar_of(ops.constant(number, dtype))
        bits = int.from_bytes(np.asarray(number).tobytes(), "little")
        literal = str(bool(bits)).lower() if dtype is BOOL else f"{bits:#x} : {element(dtype)}"
        return Name(self.raw(f"arith.constant {literal}"), Type(dtype, ()), number)

    def index(self, x: Name | int) -> str:
        if isinstance(x, int):
            return self.raw(f"arith.constant {x} : index")
        return self.raw(f"arith.index_cast {listed([x])} to index")

    def loop(
        self,
        start: str,
        stop: str,
        step: str,
        trip: Callable[..., Sequence[Name] | None],
        initial: Sequence[Name] = (),
    ) -> list[Name]:
        counter = f"%v{next(self._serials)}"
        carries, results = ([self.carry(x.type) for x in initial] for _ in range(2))
        head = f"scf.for {counter} = {start} to {stop} step {step}"
        if initial:
            bound = ", ".join(f"{x} = {y}" for x, y in zip(carries, initial))
            types = ", ".join(x.mlir_type for x in initial)
            head = f"{', '.join(map(str, results))} = {head} iter_args({bound}) -> ({types})"
        with self.region(head):
            if following := trip(counter, *carries):
                self.write(f"scf.yield {listed(following)}")
        return results

    def empty(self, of: Type) -> Name:
        return self.define(f"tensor.empty() : {mlir_type(of)}", of)

    def structured(
        self, op: str, inputs: Sequence[Name], of: Type, tail: str = "", out: Name | None = None
    ) -> Name:
        operands = f"ins({listed(inputs)}) outs({listed([out or self.empty(of)])})"
        return self.define(f"{op} {operands} {tail or f'-> {mlir_type(of)}'}", of)

    def fill(self, scalar: Name, shape: Shape) -> Name:
        return self.structured("linalg.fill", [scalar], Type(scalar.type.dtype, shape))

    def _alias(self, op: str, x: Name, shape: Shape, word: str) -> Name:
        of = Type(x.type.dtype, shape)
        return x._replace(name=self.raw(f"{op} : {x.mlir_type} {word} {mlir_type(of)}"), type=of)

    def reshaped(self, x: Name, shape: Shape) -> Name:
        if x.type.shape == shape:
            return x
        if len(x.type.shape) == 2:
            x = self._alias(f"tensor.collapse_shape {x} [[0, 1]]", x, (math.prod(shape),), "into")
        if len(shape) == 1:
            return x
        return self._alias(
            f"tensor.expand_shape {x} [[0, 1]] output_shape {list(shape)}", x, shape, "into"
        )

    def run_of(self, x: Name, offset: int, shape: Shape) -> Name:
        """Returns the row-major elements from `offset` on, in this shape."""
        size, whole = math.prod(shape), x.type.shape
        if not shape:
            return self.element(x, [self.index(int(i)) for i in np.unravel_index(offset, whole)])
        if size < math.prod(whole):
            row = math.prod(whole[1:])
            assert not offset % row and not size % row, "a view of a tile takes whole rows"
            x = self.rows(x, str(offset // row), size // row)
        return self.reshaped(x, shape)

    def element(self, tile: Name, places: Sequence[str]) -> Name:
        op = f"tensor.extract {tile}{bracketed(places)} : {tile.mlir_type}"
        return self.define(op, Type(tile.type.dtype, ()))

    def rows(self, tile: Name, start: str, count: int) -> Name:
        shape = count, *tile.type.shape[1:]
        return self._alias(
            f"tensor.extract_slice {tile}{from_row(start, shape)}", tile, shape, "to"
        )

    def with_rows(self, tile: Name, start: str, rows: Name) -> Name:
        part = f"{tile}{from_row(start, rows.type.shape)} : {rows.mlir_type} into {tile.mlir_type}"
        return self.define(f"tensor.insert_slice {rows} into {part}", tile.type)


def from_row(start: str, sizes: Sequence[int | str]) -> str:
    """Returns the offsets, sizes and steps of a slice.

    The vendor's compiler mistakes the rank of one that drops an axis. It takes an offset along the
    last axis for padding, or moves the elements by way of a transpose.
    """
    return " ".join(map(bracketed, [[start, *[0] * len(sizes[1:])], sizes, [1] * len(sizes)]))
