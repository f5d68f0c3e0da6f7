"""Memories, and the strided views through which a kernel reaches them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from support.hivm.errors import Fault, require

BLOCK = 32  # The bytes that the vector unit and the DMA address as one.
REPEAT = 256  # The bytes that a vector instruction handles at once.
CAPACITY = {"ub": 192 << 10, "cbuf": 512 << 10, "cc": 128 << 10}
# A NaN in each float type, and a huge index in each integer type wider than a byte.
POISON = 0x7FFF


def poisoned(size):
    return np.full(size // 2 + 1, POISON, np.uint16).view(np.uint8)[:size]


@functools.cache
def poison(dtype):
    return np.True_ if dtype.kind == "b" else poisoned(8).view(dtype)[0]


def round_up(count, multiple):
    return -(-count // multiple) * multiple


def dense_strides(sizes):
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


class Buffer(NamedTuple):
    """The part of a memory that was allotted to one array."""

    memory: np.ndarray
    space: str
    start: int
    stop: int


class Memref(NamedTuple):
    """`base` is in bytes, and the offset and strides are in elements. A bool is one bit."""

    buffer: Buffer
    dtype: np.dtype
    base: int
    offset: int
    sizes: tuple
    strides: tuple

    @property
    def bits(self):
        return 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize

    @property
    def size(self):
        return math.prod(self.sizes)

    @property
    def width(self):
        return self.sizes[-1]

    @property
    def rows(self):
        return math.prod(self.sizes[:-1])

    @property
    def per_block(self):
        return 8 * BLOCK // self.bits

    @property
    def per_repeat(self):
        return 8 * REPEAT // self.bits

    @property
    def address(self):
        return self.base + self.offset * self.bits // 8

    @property
    def head(self):
        """The elements that come before the first block boundary."""
        return -(8 * self.base // self.bits + self.offset) % self.per_block

    @property
    def is_aligned(self):
        return self.head == 0

    @property
    def is_contiguous(self):
        """Whether the elements of a row are adjacent."""
        return self.strides[-1] == 1

    @property
    def has_aligned_strides(self):
        return all(stride % self.per_block == 0 for stride in self.strides[:-1])

    @property
    def has_aligned_rows(self):
        """Whether each row starts on a block boundary."""
        outer = zip(self.sizes[:-1], self.strides)
        return self.is_aligned and all(n == 1 or step % self.per_block == 0 for n, step in outer)

    @property
    def suits_vectors(self):
        """The library's usual test, which a single element passes whatever its strides."""
        regular = self.is_contiguous and self.has_aligned_strides
        return self.is_aligned and (regular or self.size == 1)

    def require_vector_layout(self):
        require(self.has_aligned_rows, "an operand's rows are not aligned to 32 bytes")
        require(self.is_contiguous or self.width == 1, "an operand's rows are not contiguous")

    def columns(self, start, stop):
        """Returns a range of the last axis, which may reach outside this view."""
        offset = self.offset + start * self.strides[-1]
        return self._replace(offset=offset, sizes=(*self.sizes[:-1], stop - start))

    def unbounded(self):
        """Returns a view that may leave its buffer, as a routine's whole blocks do."""
        memory, space, _, _ = self.buffer
        return self._replace(buffer=Buffer(memory, space, 0, len(memory)))

    def read(self):
        if not self.size:
            return np.empty(self.sizes, self.dtype)
        return self._unpacked()[0] if self.dtype.kind == "b" else self._elements().copy()

    def write(self, values):
        if not self.size:
            return
        if self.dtype.kind == "b":
            elements, bits, packed = self._unpacked()
            elements[...] = values
            packed[...] = np.packbits(bits, bitorder="little")
        else:
            self._elements()[...] = values

    def clobber(self):
        self.unbounded().write(poison(self.dtype))

    def clobber_padding(self, multiple):
        """Poisons what follows each row, up to a multiple of elements."""
        if self.width % multiple:
            self.columns(self.width, round_up(self.width, multiple)).clobber()

    def use_as_scratch(self, needed):
        """Poisons a routine's temporary buffer, of which it needs some elements."""
        held = round_up(self.size, self.per_block)
        require(needed <= held, f"its temporary buffer has {held} elements, and it needs {needed}")
        self.write(poison(self.dtype))

    def _span(self):
        """Returns the first byte that the view touches, and the byte after its last."""
        low = high = self.offset
        for size, stride in zip(self.sizes, self.strides):
            if size < 0:
                raise Fault(f"a view has the sizes {self.sizes}")
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        bits = self.bits
        first, last = self.base + low * bits // 8, self.base + ((high + 1) * bits + 7) // 8
        _, space, start, stop = self.buffer
        if first < start or last > stop:
            raise Fault(f"bytes {first} to {last} are out of bounds: {start} to {stop} in {space}")
        return first, last

    def _elements(self):
        self._span()
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.sizes, self.dtype, self.buffer.memory, self.address, strides)

    def _unpacked(self):
        """Returns the elements, the unpacked bits that they view, and the bytes of those."""
        first, last = self._span()
        packed = self.buffer.memory[first:last]
        bits = np.unpackbits(packed, bitorder="little")
        start = 8 * (self.base - first) + self.offset
        return np.ndarray(self.sizes, bool, bits, start, self.strides), bits, packed


def in_global_memory(memory, dtype):
    buffer = Buffer(memory, "gm", 0, len(memory))
    return Memref(buffer, dtype, 0, 0, (len(memory) // dtype.itemsize,), (1,))
