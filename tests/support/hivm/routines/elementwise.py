"""Arithmetic: Vector/Elementwise/EltWise*.cpp and VecUtils.h.

An operand may have one element along any axis, and is then broadcast.
"""

import numpy as np

from support.hivm.errors import require
from support.hivm.memory import Memref, round_up
from support.hivm.routines.registry import ANY, C_TYPES, FLOATS, NUMBERS, routine

_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "abs": np.abs,
    "exp": np.exp,
    "ln": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rec": np.reciprocal,
    "relu": lambda x: np.maximum(x, 0),
}
_BITWISE = {"and", "or", "xor", "not"}
# The scalar unit's versions of these take a number below `_TINY` for zero.
_FLUSHING, _TINY = {"ln", "sqrt", "rsqrt"}, 1e-7
BROADCAST_ROWS = 8  # The rows that one instruction spreads over a block each.


def _scalar_columns(views, target):
    """Returns how many of each row's elements go through the scalar unit."""
    if not all(view.is_contiguous for view in views):
        return target.width
    if all(view.sizes == target.sizes for view in views):
        strides = [stride for view in views for stride in view.strides[:-1]]
        if any(stride != 1 and stride % target.per_block for stride in strides):
            return target.width
    return target.head if all(view.head == target.head for view in views) else target.width


def _prepare_vectors(core, sources, target):
    """Checks the vector unit's operands, and returns the scratch that their broadcasts need."""
    scratch = 0
    for view in (*sources, target):
        if view.width == target.width:
            require(view.has_aligned_rows, "the vector unit takes each row to start a block")
            continue
        require(view.bits > 1, "it cannot broadcast a bool along a row")
        rows = view.sizes[-2] if len(view.sizes) > 1 else 1
        scratch += target.per_block * (1 if rows == 1 else round_up(rows, BROADCAST_ROWS))
        if rows > 1 and view.strides[-2] != 1:
            core.count_scalar(view.size)
    return scratch


def _apply(core, name, operands, target, scratch, needed=0, dtype=None):
    if not target.size:
        return
    sources = [x for x in operands if isinstance(x, Memref)]
    scalar = min(_scalar_columns([*sources, target], target), target.width)
    require(not scalar or target.bits > 1, "its scalar branch takes each bool for a byte")
    if scalar < target.width:
        aligned = [view.columns(scalar, view.width) if scalar else view for view in sources]
        needed += _prepare_vectors(core, aligned, target.columns(scalar, target.width))
        if needed or scratch:
            require(scratch, "it needs a temporary buffer")
            scratch.use_as_scratch(needed)

    values = [x.read() if isinstance(x, Memref) else np.array(x, target.dtype) for x in operands]
    if name in _BITWISE and target.bits > 1:
        dtype = f"u{target.dtype.itemsize}"
    if dtype:
        values = [x.view(dtype) for x in values]
    if scalar and name in _FLUSHING:
        head = values[0][..., :scalar]
        head[(head >= 0) & (head < _TINY)] = 0
    result = _FUNCTIONS[name](*values).view(target.dtype)
    if target.bits < 16 and not scalar:
        target.clobber_padding(16 // target.bits)  # The vector unit has no narrower lanes.
    target.write(result)
    core.count(target, scalar)


@routine(rf"v(?P<name>abs|exp|ln|sqrt|rsqrt|rec)_[123]d_{FLOATS}")
@routine(r"v(?P<name>relu)_[123]d_(?:half|float|int32_t)")
@routine(rf"v(?P<name>not)_[123]d_{ANY}")
def _unary(core, x, target, scratch=None, *, name):
    _apply(core, name, [x], target, scratch)


@routine(rf"v(?P<name>add|sub|mul|max|min)_[123]d_{NUMBERS}")
@routine(rf"v(?P<name>div)_[123]d_{FLOATS}")
@routine(rf"v(?P<name>and|or)_[123]d_{ANY}")
@routine(rf"v(?P<name>add|mul|max|min)s_vs_[123]d_{NUMBERS}")
def _binary(core, x, y, target, scratch=None, *, name):
    _apply(core, name, [x, y], target, scratch)


@routine(rf"v(?P<name>sub)_(?:vs|sv)_[123]d_{NUMBERS}")
@routine(rf"v(?P<name>div)_(?:vs|sv)_[123]d_{FLOATS}")
def _with_broadcast_scalar(core, x, y, target, scratch=None, *, name):
    _apply(core, name, [x, y], target, scratch, needed=target.per_block)


@routine(r"vxor_[123]d_(?:bool|u?int\d+_t)")
def _xor(core, x, y, target, scratch):
    _apply(core, "xor", [x, y], target, scratch, needed=target.size)


@routine(r"v(?P<name>shl|shr)s_vs_[123]d_(?P<c_type>u?int(?:16|32)_t)")
def _shift(core, x, count, target, scratch=None, *, name, c_type):
    require(0 <= count <= target.bits, f"it shifts by {count}")
    _apply(core, name, [x, count], target, scratch, dtype=C_TYPES[c_type])
