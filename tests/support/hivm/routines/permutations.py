"""Routines that only move elements: Vector/{Transpose,Gather,Interleave,Deinterleave}/."""

import numpy as np

from support.hivm.errors import require
from support.hivm.memory import round_up
from support.hivm.routines.elementwise import BROADCAST_ROWS
from support.hivm.routines.registry import ANY, WORDS, routine

_TRANSPOSE_SIDE = 16  # One instruction turns this many rows of a block each.


def _are_vectors(*views):
    return all(view.is_aligned and view.is_contiguous for view in views)


@routine(rf"transpose_2d_with_last_axis_{ANY}")
def _transpose(core, source, target, scratch=None):
    if not source.size:
        return
    for view in (source, target):
        require(view.is_contiguous or view.width == 1, "it takes its rows for contiguous")
    scalar = not all(view.is_aligned and view.has_aligned_strides for view in (source, target))
    if source.bits == 32:
        scalar = scalar or all(view.strides[0] % _TRANSPOSE_SIDE for view in (source, target))
    values = source.read()
    if not scalar and source.size > 1:
        rows, width = (round_up(size, target.per_block) for size in target.sizes)
        if source.bits == 32 and width % _TRANSPOSE_SIDE:
            rows = round_up(rows, _TRANSPOSE_SIDE)
        stride = width if target.rows == 1 else target.strides[0]
        target._replace(sizes=(rows, width), strides=(stride, 1)).clobber()
        if scratch:
            scratch.use_as_scratch(512)
    target.write(values.T)
    core.count(target, target.width if scalar else 0)


@routine(rf"transpose_3d_with_last_axis_{ANY}")
def _transpose_each_plane(core, source, target, scratch=None):
    def plane(view, index):
        offset = view.offset + index * view.strides[1]
        return view._replace(offset=offset, sizes=view.sizes[::2], strides=view.strides[::2])

    for index in range(source.sizes[1]):
        _transpose(core, plane(source, index), plane(target, index), scratch)


@routine(rf"transpose_3d_without_last_axis_{ANY}")
def _swap_outer_axes(core, source, target):
    scalar = not (source.suits_vectors and target.suits_vectors)
    values = source.read()
    if not scalar:
        target.clobber_padding(target.per_block)
    target.write(values.swapaxes(0, 1))
    core.count(target, target.width if scalar else 0)


@routine(rf"flip_1d_{ANY}")
def _flip(core, source, target):
    require(source.strides == target.strides, "it gives its target the source's stride")
    target.write(source.read()[::-1])
    core.count_scalar(target.size)


@routine(rf"gather_1d_{WORDS}")
def _gather(core, source, indices, target, scratch):
    require(indices.is_contiguous or indices.size == 1, "it takes its indices for contiguous")
    if not indices.size:
        return
    positions = indices.read().astype(np.int64)
    scalar = not _are_vectors(indices, target)
    if not scalar and source.size == 1:
        scalar, positions = True, np.zeros_like(positions)
    elif not scalar:
        require(source.is_contiguous, "it takes its source for contiguous")
        scratch.use_as_scratch(indices.size)
    # Nothing checks an index, so one that stays on the chip reads whatever is there.
    low, high = int(positions.min()), int(positions.max())
    target.write(source.unbounded().columns(low, high + 1).read()[positions - low])
    core.count(target, target.size if scalar else 0)


@routine(rf"interleave_1d_{WORDS}")
def _interleave(core, even, odd, target, scratch):
    scalar = not _are_vectors(even, odd, target)
    if not scalar:
        spread = round_up(even.size, BROADCAST_ROWS) * even.per_block
        scratch.use_as_scratch(spread + target.size)
    target.write(np.stack([even.read(), odd.read()], axis=1).reshape(-1))
    core.count(target, target.size if scalar else 0)


@routine(rf"deinterleave_channel_(?P<channel>[01])_from_2_channels_1d_{WORDS}")
def _deinterleave(core, source, target, *, channel):
    scalar = not _are_vectors(source, target)
    first = source.columns(int(channel), int(channel) + target.size)
    target.write(first._replace(strides=(2 * source.strides[0],)).read())
    core.count(target, target.size if scalar else 0)


@routine(rf"deinterleave_channel_0_from_n_channels_[12]d_{WORDS}")
def _pack_first_of_each_block(core, source, target):
    require(source.is_aligned and target.is_aligned, "an operand is not aligned to 32 bytes")
    values = source.read()
    if len(source.sizes) == 1:
        require(source.strides[0] % source.per_block == 0, "it does nothing at this stride")
        require(target.is_contiguous or target.strides == source.strides, "it packs its target")
    else:
        step, spare = divmod(source.strides[0], target.strides[0])
        regular = not spare and step % source.per_block == 0 and source.strides[1] in (1, step)
        require(regular, "it does nothing at these strides")
        target.clobber_padding(target.strides[0])
    target.write(values)
    core.count(target)
