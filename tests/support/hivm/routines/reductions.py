"""Reductions and scans: Vector/Reduction/ and Vector/Cumulative/.

A name spells the axes: `r` is reduced and `a` is kept.
"""

import numpy as np

from support.hivm.errors import require
from support.hivm.routines.registry import FLOATS, NUMBERS, routine

_FUNCTIONS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
}


def _power_of_two_within(count):
    return 1 << (count.bit_length() - 1)


def _fold(function, x):
    """Reduces the first axis by halves, whose rounding errors are like the library's."""
    while len(x) > 1:
        half = len(x) // 2
        x = np.concatenate([function(x[:half], x[half : 2 * half]), x[2 * half :]])
    return x


def _along_rows(name, source, target, has_instruction):
    """Returns the scalar columns, the scratch needed, and whether the initial value counts."""
    width, per_block, per_repeat = source.width, source.per_block, source.per_repeat
    if len(source.sizes) == 1:
        if not source.is_contiguous or (source.head and name in ("sum", "prod")):
            return width, 0, False
        if source.head:
            return source.head, 0, False
    else:
        require(source.is_contiguous or width == 1, "it takes its source for contiguous")
        packed = source.strides[-2] == width <= per_block and target.strides[-2] == 1
        in_pairs = has_instruction and name == "sum" and packed and width.bit_count() == 1
        if in_pairs and source.is_aligned and target.is_aligned:
            require(width > 1, "it does nothing with packed rows of one element")
            return 0, source.size // 2 if 2 < width < per_block else 0, False
        if in_pairs or not (source.is_aligned and source.has_aligned_strides):
            return width, 0, False
    rows = source.sizes[-2] if len(source.sizes) > 1 else 1
    if not has_instruction:
        needed = rows * (per_repeat if width > per_repeat else per_block)
        return 0, needed, not per_block < width <= per_repeat
    if width <= per_repeat:
        return 0, 0, False
    if len(source.sizes) == 1 and name != "sum":
        return 0, per_repeat, True
    return 0, rows * max(_power_of_two_within(width) // 2, per_repeat), False


def _across_rows(name, source, target):
    """Returns the scalar columns, and the scratch needed."""
    regular = source.has_aligned_strides and source.is_contiguous and target.is_contiguous
    if not regular or source.head != target.head or (source.head and name in ("sum", "prod")):
        return source.width, 0
    if len(source.sizes) > 2 or source.rows < 4:
        return source.head, 0
    half = _power_of_two_within(source.rows) // 2
    return source.head, (half - 1) * source.strides[0] + source.width


@routine(rf"(?P<has_instruction>enablevc_)reduce_(?P<name>sum|max|min)_(?P<axes>a?a?r)_{FLOATS}")
@routine(r"reduce_(?P<name>sum|max|min)_(?P<axes>a?a?r)_int(?:16|32)_t")
@routine(rf"reduce_(?P<name>prod)_(?P<axes>a?a?r)_{NUMBERS}")
@routine(rf"reduce_(?P<name>sum|prod|max|min)_(?P<axes>ra|ara|ra0a1)_{NUMBERS}")
@routine(r"reduce_(?P<name>andi|ori|xori)_(?P<axes>a?a?r|ra|ara|ra0a1)_u?int\d+_t")
def _reduce(core, source, target, scratch, initial, *, name, axes, has_instruction=None):
    require(source.size, "it has nothing to reduce")
    if axes.endswith("r"):
        scalar, needed, has_initial = _along_rows(name, source, target, has_instruction)
    else:
        (scalar, needed), has_initial = _across_rows(name, source, target), False
    scratch.use_as_scratch(needed)
    function, axis = _FUNCTIONS[name], axes.index("r")
    result = _fold(function, source.read().swapaxes(0, axis)).swapaxes(0, axis)
    target.write(function(result, np.array(initial, result.dtype)) if has_initial else result)
    core.count(source, scalar)


@routine(rf"cum(?P<name>sum|prod)_(?P<axes>ra|ara)(?P<reverse>_reverse)?_{NUMBERS}")
def _scan(core, source, target, *, name, axes, reverse):
    source.require_vector_layout()
    target.require_vector_layout()
    axis = axes.index("r")
    order = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    target.write(order(_FUNCTIONS[name].accumulate(order(source.read()), axis, source.dtype)))
    core.count(target)
