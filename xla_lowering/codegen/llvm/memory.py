"""Loads and stores. They touch the elements of the lanes that are in use, and no others."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from xla_lowering.codegen.llvm.builder import Reg, type_name
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.ir import dtypes
from xla_lowering.ir.dtypes import BOOL, I64, U8, DType

_LINE = 64  # Bytes of cache.
_MOST_STEP = 4  # Up to here, it pays to load what lies between the elements too.


@dataclasses.dataclass(frozen=True)
class Array:
    pointer: str
    dtype: DType
    is_large: bool = False  # Too much so for a core's cache.
    is_written: bool = False  # By the nest that reads it, so a load is neither moved nor shared.

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype is BOOL else self.dtype

    def _address(self, lanes: Lanes, index: Index) -> Reg:
        """Of the first lane. Its type is `ptr`, whatever its Reg says."""
        element, b = type_name(self._stored), lanes.builder
        offset = lanes.first(Index(index.terms))
        at = b.emit(f"getelementptr {element}, ptr {self.pointer}, {offset}", I64, offset)
        if not index.constant:
            return at
        return b.emit(f"getelementptr {element}, ptr {at.name}, i64 {index.constant}", I64, at)

    def _run(self, lanes: Lanes, index: Index, count: int) -> Reg:
        at, b, dtype = self._address(lanes, index), lanes.builder, self._stored
        text = f"load {type_name(dtype, count)}, ptr {at.name}, align {dtype.itemsize}"
        if self.is_written:
            return b.fresh(dtype, count, text)
        return b.emit(text, dtype, at, lanes=count, within=b.floor)

    def _gather(self, lanes: Lanes, index: Index) -> Reg:
        b, dtype, width = lanes.builder, self._stored, lanes.width
        reach = max(map(abs, index.scattered.bounds)) + abs(index.step) * width
        offsets = lanes.offsets(index, dtypes.index_type(reach + 1))
        offsets = offsets.shuffle([min(lane, lanes.used - 1) for lane in range(width)])
        at, vector = self._address(lanes, index), type_name(dtype, width)
        each = b.emit(
            f"getelementptr {type_name(dtype)}, ptr {at.name}, {offsets}", I64, offsets, at
        )
        pointers = f"<{width} x ptr> align {dtype.itemsize} {each.name}"
        mask = b.constant(1, BOOL).splat(width)
        text = f"call {vector} @llvm.masked.gather({pointers}, {mask}, {vector} poison)"
        if self.is_written:
            return b.fresh(dtype, width, text)
        return b.emit(text, dtype, each, within=b.floor)

    def _strided(self, lanes: Lanes, index: Index) -> Reg:
        b, step, used = lanes.builder, index.step, lanes.used
        if abs(step) <= _MOST_STEP:
            lowest = min(step * (used - 1), 0)
            run = self._run(lanes, index + lowest, abs(step) * (used - 1) + 1)
            # The spare lanes are zero: LLVM 22 miscompiles copies of the last one, for AVX-512.
            spare = [run.lanes] * (lanes.width - used)
            return run.shuffle([step * lane - lowest for lane in range(used)] + spare)
        vector = b.constant(0, self._stored).splat(lanes.width)
        for lane in range(used):
            x = self._run(lanes, index + step * lane, 1)
            vector = b.emit(f"insertelement {vector}, {x}, i32 {lane}", x.dtype, vector, x)
        return vector

    def load(self, lanes: Lanes, index: Index) -> Reg:
        if lanes.prefetches and self.is_large and index.step == 1:
            self.prefetch(lanes, index + 3 * lanes.width)
        if index.scattered.terms:
            loaded = self._gather(lanes, index)
        else:
            loaded = self._strided(lanes, index) if index.step else self._run(lanes, index, 1)
        return loaded.ne(0) if self.dtype is BOOL else loaded

    def prefetch(self, lanes: Lanes, index: Index) -> None:
        """Asks for a vector's worth from `index` on. That need not lie in the array."""
        for ahead in range(0, lanes.width, _LINE // self._stored.itemsize):
            at = self._address(lanes, index + ahead)
            lanes.builder.write(f"call void @llvm.prefetch(ptr {at.name}, i32 0, i32 3, i32 1)")

    def store(self, lanes: Lanes, index: Index, x: Reg) -> None:
        """Where lanes have one position, the last of them wins."""
        b, x = lanes.builder, x.resize(U8) if self.dtype is BOOL else x

        def write(at: Reg, part: Reg) -> None:
            b.write(f"store {part}, ptr {at.name}, align {x.dtype.itemsize}")

        if index.scattered.terms:
            at, offsets = self._address(lanes, index), lanes.offsets(index, I64)
            for lane in range(lanes.used):
                offset = offsets.shuffle([lane])
                text = f"getelementptr {type_name(x.dtype)}, ptr {at.name}, {offset}"
                write(b.emit(text, I64, at, offset), x.shuffle([lane]))
        elif index.step == 1:
            write(self._address(lanes, index), x.shuffle(range(lanes.used)))
        elif index.step == -1:
            write(
                self._address(lanes, index + (1 - lanes.used)), x.shuffle(range(lanes.used)[::-1])
            )
        elif 1 < index.step <= _MOST_STEP and lanes.used > 2 and x.dtype.itemsize >= 4:
            places = [divmod(i, index.step) for i in range(index.step * lanes.width)]
            mask = b.vector([not gap and lane < lanes.used for lane, gap in places], BOOL)
            spread, at = x.shuffle([lane for lane, _ in places]), self._address(lanes, index)
            b.write(f"call void @llvm.masked.store({spread}, ptr align 4 {at.name}, {mask})")
        else:
            for lane in range(lanes.used) if index.step else [lanes.used - 1]:
                write(self._address(lanes, index + index.step * lane), x.shuffle([lane]))

    def update(
        self, lanes: Lanes, index: Index, x: Reg, combine: Callable[[Reg, Reg], Reg]
    ) -> None:
        """Combines each lane with what is at its position, which several lanes may share."""
        b, element = lanes.builder, type_name(x.dtype)

        def write(at: Reg, part: Reg) -> None:
            where = f"ptr {at.name}, align {x.dtype.itemsize}"
            old = b.fresh(x.dtype, part.lanes, f"load {type_name(x.dtype, part.lanes)}, {where}")
            b.write(f"store {combine(old, part)}, {where}")

        at = self._address(lanes, index)
        if index.step == 1 and not index.scattered.terms:
            return write(at, x.shuffle(range(lanes.used)))
        offsets = lanes.offsets(index, I64)
        for lane in range(lanes.used):
            offset = offsets.shuffle([lane])
            place = b.emit(f"getelementptr {element}, ptr {at.name}, {offset}", I64, at, offset)
            write(place, x.shuffle([lane]))

    def copy(self, lanes: Lanes, index: Index, origin: Array, start: Index, count: Reg) -> None:
        to, source = self._address(lanes, index), origin._address(lanes, start)
        size = self._stored.itemsize
        nbytes = count * size if count.constant is None else f"i64 {count.constant * size}"
        arguments = f"ptr {to.name}, ptr {source.name}, {nbytes}, i1 0"
        lanes.builder.write(f"call void @llvm.memcpy({arguments})")
