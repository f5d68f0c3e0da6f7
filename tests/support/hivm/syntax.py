"""Reads MLIR's generic form, in which every op has the same syntax and a line of its own."""

import dataclasses
import functools
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np

from support.hivm.errors import Unsupported

_OP = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\((.*?)\)(.*)')
_VALUE = re.compile(r"%[\w#]+")
_MEMREF = re.compile(r"memref<((?:[\d?]+x)*)(\w+)(?:, strided<\[(.*?)\])?")
_DYNAMIC = -(2**63)
DTYPES = {
    "i1": np.dtype(bool),
    "index": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


class MemrefType(NamedTuple):
    """A size or a stride is None where it is dynamic."""

    sizes: tuple
    strides: tuple | None  # None for a dense layout.
    dtype: np.dtype
    space: str | None


def _extents(words):
    return tuple(None if word == "?" else int(word) for word in words if word)


@functools.cache
def memref_type(text):
    sizes, element, strides = _MEMREF.match(text).groups()
    if element not in DTYPES:
        raise Unsupported(f"the type {text}")
    space = re.search(r"address_space<(\w+)>", text)
    strides = None if strides is None else _extents(strides.split(", "))
    return MemrefType(_extents(sizes.split("x")), strides, DTYPES[element], space and space[1])


@dataclasses.dataclass
class Region:
    arguments: list = dataclasses.field(default_factory=list)
    ops: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Op:
    name: str
    results: list
    operands: list
    text: str  # Its attributes and its type.
    regions: list = dataclasses.field(default_factory=list)

    def find(self, pattern):
        """Returns the pattern's group in the op's text, or None."""
        match = re.search(pattern, self.text)
        return match and match[1]

    def integers(self, attribute):
        """Returns an array attribute, with None for each entry that an operand gives."""
        entries = map(int, re.findall(r"-?\d+", self.find(attribute + r" = array<i64(.*?)>")))
        return tuple(None if entry == _DYNAMIC else entry for entry in entries)

    @property
    def result_type(self):
        return self.text.rpartition(" -> ")[2]

    @property
    def operand_type(self):
        """The type of the first operand, which must be a scalar."""
        return self.find(r": \((\w+)[^()]*\) -> ")


def parse(text):
    """Returns the functions of a module."""
    top = Op("", [], [], "", [Region()])
    enclosing = [top]
    for line in filter(None, map(str.strip, text.splitlines())):
        parent = enclosing[-1]
        if line.startswith("^"):
            parent.regions[-1].arguments += _VALUE.findall(line)
        elif line == "}, {":
            parent.regions.append(Region())
        elif line.startswith("})"):
            enclosing.pop().text += line
        elif match := _OP.match(line):
            result, count, name, operands, rest = match.groups()
            results = [f"{result}#{i}" for i in range(int(count))] if count else [result]
            op = Op(name, results if result else [], _VALUE.findall(operands), rest)
            parent.regions[-1].ops.append(op)
            if rest.endswith("({"):
                op.regions.append(Region())
                enclosing.append(op)
        else:
            raise Unsupported(f"the line {line}")
    (module,) = top.regions[0].ops
    return module.regions[0].ops
