"""Comparisons and selections: Vector/CmpSel/. They have one axis, and broadcast nothing."""

import operator

import numpy as np

from support.hivm.errors import require
from support.hivm.memory import BLOCK, CAPACITY, REPEAT, Memref, round_up
from support.hivm.routines.registry import FLOATS, WORDS, routine

_MOST_REPEATS = {16: 2 * 254 - 1, 32: 2 * 252 - 1}  # Of a comparison, by the bits of an element.


def _values(operands, sizes, dtype):
    for x in operands:
        require(not isinstance(x, Memref) or x.sizes == sizes, "its operands differ in size")
    return [x.read() if isinstance(x, Memref) else np.array(x, dtype) for x in operands]


@routine(rf"vcmps?_(?P<name>eq|ne|lt|le|gt|ge)_1d_{FLOATS}")
@routine(r"vcmps?_(?P<name>eq|ne)_1d_int32_t")
def _compare(core, x, y, mask, *, name):
    sources = [view for view in (x, y) if isinstance(view, Memref)]
    result = getattr(operator, name)(*_values([x, y], mask.sizes, x.dtype))
    repeats = round_up(x.size, x.per_repeat) // x.per_repeat
    if not all(view.suits_vectors for view in (*sources, mask)):
        scalar = x.size
    elif any(view.address + repeats * REPEAT > CAPACITY["ub"] for view in sources):
        scalar = x.size % x.per_repeat
    else:
        scalar = 0
        mask._replace(strides=(1,)).clobber_padding(x.per_repeat)
    require(scalar == x.size or repeats <= _MOST_REPEATS[x.bits], "it skips part of so long a row")
    mask.write(result)
    core.count(mask, scalar)


@routine(rf"vsel_(?:vv_1d_(?:bool|int8_t)|(?:vs|sv|ss)_1d)_(?:{WORDS}|int64_t)")
def _select(core, mask, x, y, target, scratch=None):
    views = [view for view in (mask, x, y, target) if isinstance(view, Memref)]
    scalar = not all(view.suits_vectors for view in views)
    if target.bits == 64:
        scalar = scalar or mask.bits == 1
    elif mask.bits == 8:  # Its bytes hold packed bits.
        mask = mask._replace(dtype=np.dtype(bool), offset=8 * mask.offset, sizes=target.sizes)
    if not scalar:
        # It holds the mask's address, and each scalar operand, in a block.
        scratch.use_as_scratch((5 - len(views)) * BLOCK // scratch.dtype.itemsize)
    target.write(np.where(*_values([mask, x, y], target.sizes, target.dtype)))
    core.count(target, target.size if scalar else 0)
