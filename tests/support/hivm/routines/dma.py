"""Loads, stores and copies: DMA/Ubuf/Copy*.cpp and DMAUtils.h."""

import numpy as np

from support.hivm.errors import require
from support.hivm.memory import poison, round_up
from support.hivm.routines.registry import ANY, routine

_PAD_WITH_ZERO, _PAD_WITH_VALUE = 0, 2
_ATOMICS = {1: np.add, 2: np.maximum, 3: np.minimum}


def _has_dma_strides(tile):
    axes = zip(tile.sizes, tile.strides)
    exempt = 1 if len(tile.sizes) > 1 else None
    return all(step == 1 or step % tile.per_block == 0 or n == exempt for n, step in axes)


def _moves_rows(array, tile):
    """Whether a burst is a row. Otherwise it is one element, which takes a block on the chip."""
    single = len(tile.sizes) > 1 and tile.size == 1
    return single or (array.is_contiguous and tile.is_contiguous)


def _is_unaligned_transpose(array, tile):
    if len(tile.sizes) == 1:
        return False
    transposed = any(view.strides[-2] < view.strides[-1] for view in (array, tile))
    return transposed and any(stride % tile.per_block for stride in tile.strides[-2:])


def _scalar_columns(array, tile):
    """Returns how many of each row's elements the DMA cannot move."""
    if not _has_dma_strides(tile):
        return tile.width
    if not tile.is_aligned and not tile.is_contiguous:
        return tile.width
    if not _moves_rows(array, tile) and _is_unaligned_transpose(array, tile):
        return tile.width
    return min(tile.head, tile.width)


def _bursts(array, tile):
    """Returns the tile with a row for each burst."""
    if not _moves_rows(array, tile):
        tile = tile._replace(sizes=(*tile.sizes, 1), strides=(*tile.strides, 1))
    require(tile.has_aligned_rows, "the DMA takes each burst on the chip to start a block")
    return tile


@routine(rf"load_gm_to_ubuf_[123]d_{ANY}")
def _load(core, array, tile, pad_mode, pad_value, left_padding):
    require(array.sizes == tile.sizes, f"it loads {array.sizes} into {tile.sizes}")
    if not array.size:
        return
    values = array.read()
    pad = {_PAD_WITH_ZERO: 0, _PAD_WITH_VALUE: pad_value}.get(pad_mode, poison(tile.dtype))
    padded = tile.columns(-left_padding, tile.width)
    scalar = _scalar_columns(array, padded)
    if tile.is_contiguous and not _moves_rows(array, tile):
        scalar = padded.width
    if scalar < padded.width:
        bursts = _bursts(array, padded.columns(scalar, padded.width))
        bursts.columns(bursts.width, round_up(bursts.width, tile.per_block)).unbounded().write(pad)
        core.tally.bursts += bursts.rows
    if left_padding:
        tile.columns(-left_padding, 0).write(pad)
    tile.write(values)
    core.count_scalar(tile.rows * max(scalar - left_padding, 0))
    core.tally.loaded += values.nbytes


@routine(rf"store_ubuf_to_gm_[123]d_{ANY}")
def _store(core, tile, array, atomic):
    require(array.sizes == tile.sizes, f"it stores {tile.sizes} into {array.sizes}")
    if not tile.size:
        return
    scalar = _scalar_columns(array, tile)
    if len(tile.sizes) == 2 and not _has_dma_strides(tile):
        dense = (tile.width, 1)
        require(not tile.strides == array.strides == dense, "it takes unaligned rows for aligned")
    if scalar < tile.width:
        core.tally.bursts += _bursts(array, tile.columns(scalar, tile.width)).rows
    values = tile.read()
    if atomic:
        require(not scalar, "an atomic store from an unaligned tile stores nothing")
        require(tile.bits <= 32 and tile.dtype.kind != "u", f"{tile.dtype} has no atomics")
        values = _ATOMICS[atomic](array.read(), values)
    array.write(values)
    core.count_scalar(tile.rows * scalar)
    core.tally.stored += values.nbytes


def _copied_by_scalar(source, target):
    """Returns how many of each row's elements the vector unit cannot copy."""
    if len(source.sizes) > 1 and source.is_aligned and target.is_aligned:
        packed = target.strides[-2] == target.width
        both_packed = packed and source.strides[-2] == source.width
        packs = packed and source.suits_vectors and source.bits in (16, 32)
        if source.size == 1 or both_packed or packs:
            return 0
    regular = all(view.is_contiguous and view.has_aligned_strides for view in (source, target))
    return source.head if regular and source.head == target.head else source.width


@routine(rf"copy_ubuf_to_ubuf_[123]d_{ANY}")
def _copy(core, source, target, *unused_padding):
    require(source.sizes == target.sizes, f"it copies {source.sizes} into {target.sizes}")
    if not source.size:
        return
    scalar = _copied_by_scalar(source, target)
    values = source.read()
    if source.bits == 1:
        require(source.offset % 8 == target.offset % 8 == 0, "it copies bools as whole bytes")
        target.clobber_padding(8)
    if source.bits < 16 and not scalar:
        target.clobber_padding(16 // source.bits)  # The vector unit has no narrower lanes.
    target.write(values)
    core.count(target, scalar)
