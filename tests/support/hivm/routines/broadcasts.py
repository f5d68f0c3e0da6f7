"""Broadcasts and ranges: Vector/Broadcast/ and Vector/Arange/."""

import numpy as np

from support.hivm.errors import require
from support.hivm.memory import round_up
from support.hivm.routines.elementwise import BROADCAST_ROWS
from support.hivm.routines.registry import ANY, NUMBERS, routine

_ALIGNMENT = "(?P<alignment>align|unalign|unknown_align)"


def _by_scalar(core, target, values):
    require(target.bits > 1, "its scalar branch takes each bool for a byte")
    target.write(values)
    core.count_scalar(target.size)


def _by_vectors(core, target, values):
    target.require_vector_layout()
    if target.bits == 1:
        target.clobber_padding(16)  # The vector unit has no narrower lanes.
    target.write(values)
    core.count(target)


def _by_packing(core, target, values):
    """Writes rows that are not aligned, which the vector unit can only pack end to end."""
    packed = target.rows == 1 or target.strides[-2] == target.width
    require(target.is_aligned and packed, "it writes its rows end to end, from a block's start")
    target.write(values)
    core.count(target)


def _has_aligned_rows(target, alignment):
    unknown = alignment == "unknown_align"
    return target.strides[0] % target.per_block == 0 if unknown else alignment == "align"


@routine(rf"broadcast_scalar_{ANY}_to_[12]d")
def _fill(core, value, target):
    if target.bits > 1 and not (target.is_aligned and target.has_aligned_strides):
        _by_scalar(core, target, value)
        return
    if target.bits == 8 and len(target.sizes) == 2:
        target.columns(0, target.strides[0]).unbounded().write(value)
    _by_vectors(core, target, value)


@routine(rf"broadcast_1d_{ANY}")
def _from_element(core, source, target):
    value = source.read()
    if target.bits == 8:  # It writes two bytes for each that it should.
        target.columns(0, target.size // 2 * 4).clobber()
    _by_vectors(core, target, value)


@routine(rf"broadcast_first_axis_{_ALIGNMENT}_[23]d_{ANY}")
@routine(rf"broadcast_middle_axis_(?P<alignment>align)_3d_{ANY}")
def _repeat_rows(core, source, target, scratch=None, *, alignment):
    values = source.read()
    if not source.is_aligned:
        _by_scalar(core, target, values)
        return
    require(source.is_contiguous or source.width == 1, "it takes its source for contiguous")
    if _has_aligned_rows(target, alignment):
        if target.bits == 8:
            target.clobber_padding(2)
        if len(target.sizes) == 3 and not target.has_aligned_strides:
            _by_packing(core, target, values)
        else:
            _by_vectors(core, target, values)
        return
    if target.width > 1:
        row = target.size // target.sizes[0]
        scratch.use_as_scratch(target.sizes[0] * round_up(row, target.per_block))
    _by_packing(core, target, values)


@routine(rf"broadcast_last_axis_{_ALIGNMENT}_2d_{ANY}")
def _repeat_columns(core, source, target, scratch=None, *, alignment):
    values = source.read()
    rows, per_block = round_up(target.rows, BROADCAST_ROWS), target.per_block
    adjacent = source.strides[0] == 1
    if not source.is_aligned:
        _by_scalar(core, target, values)
    elif target.rows == 1 and adjacent:
        _by_vectors(core, target, values)
    elif _has_aligned_rows(target, alignment):
        if not adjacent or target.strides[0] != target.width or target.bits == 64:
            core.count_scalar(target.rows)  # The scalar unit fetches each row's value.
        elif target.bits > 1 and (target.rows, target.width) != (rows, per_block):
            scratch.use_as_scratch(rows * per_block)
        _by_vectors(core, target, values)
    elif target.bits == 64:
        core.count_scalar(target.rows)
        scratch.use_as_scratch(target.rows * round_up(target.width, per_block))
        _by_packing(core, target, values)
    else:
        require(adjacent, "it takes its source for contiguous")
        if target.width > per_block:  # The target holds the first step's result.
            target._replace(sizes=(rows * per_block,), strides=(1,)).clobber()
            scratch.use_as_scratch(target.rows * round_up(target.width, per_block))
        else:
            scratch.use_as_scratch(rows * per_block)
        _by_packing(core, target, values)


@routine(rf"arange_[123]d_(?:{NUMBERS}|int64_t)")
def _arange(core, target, start, *steps):
    if len(steps) == 1:
        require(target.is_aligned, "its target is not aligned to 32 bytes")
        require(target.is_contiguous or not start, "it multiplies the start by the target's stride")
    positions = np.indices(target.sizes, sparse=True)
    values = start + sum(step * position for step, position in zip(steps, positions))
    target.write(values.astype(target.dtype))
    # The vector unit doubles a row's first block. That block is a fixed cost, and is not counted.
    doubles = len(steps) == 1 and target.is_contiguous and target.bits < 64
    core.count(target, 0 if doubles else target.width)
