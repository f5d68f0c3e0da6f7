"""Matrix products: DMA/Cbuf/nd2nz.cpp, Cube/LocalMmad.cpp and Fixpipe/Fixpipe.cpp.

On the chip a matrix is cut into panels of a few columns, and each panel's rows follow one another.
"""

import numpy as np

from support.hivm.errors import Unsupported, require
from support.hivm.memory import poison, round_up
from support.hivm.routines.registry import ANY, routine

_FRACTAL = 16
_L0_BYTES = 64 << 10
_NO_EVENT = -1
_INPUTS = "(?:(?:half|bfloat16_t|float)_to_float|int8_t_to_int32_t)"


def _panels(matrix, rows, columns):
    """Returns the panels that hold a matrix's first rows and columns."""
    width = matrix.sizes[3]
    sizes = (round_up(columns, width) // width, rows, width)
    require(rows * width <= matrix.strides[0], "a matrix has more rows than its buffer")
    return matrix._replace(sizes=sizes, strides=(matrix.strides[0], width, 1))


def _read(matrix, rows, columns):
    panels = _panels(matrix, rows, columns).read()
    return panels.swapaxes(0, 1).reshape(rows, -1)[:, :columns]


def _write(matrix, values, padding):
    rows, columns = values.shape
    panels = _panels(matrix, rows, columns)
    count, _, width = panels.sizes
    padded = np.full((rows, count * width), padding, matrix.dtype)
    padded[:, :columns] = values
    panels.write(padded.reshape(rows, count, width).swapaxes(0, 1))


@routine(rf"nd2nz_{ANY}")
def _load(core, array, matrix):
    if not array.size:
        return
    require(array.is_contiguous or array.width == 1, "it takes its rows for contiguous")
    require(array.strides[0] >= 0, "its row stride has no sign")
    values = array.read()
    _write(matrix, values, padding=0)
    core.tally.loaded += values.nbytes


@routine(rf"nd2nz_forbias_{ANY}")
def _load_bias(core, array, bias):
    values = array.read().reshape(-1)
    bias._replace(sizes=values.shape, strides=(1,)).write(values)
    core.tally.loaded += values.nbytes


@routine(rf"set_l1_2d_{ANY}")
def _fill(core, value, target):
    target.require_vector_layout()
    target.columns(0, round_up(target.size, target.per_block)).write(value)


def _pass_flags(core, events):
    loaded, released, buffers = events[:2], events[2:4], events[5:7]
    for event in loaded:
        if event != _NO_EVENT:
            core.wait_flag("MTE2", "MTE1", event)
    for event in released:
        if event != _NO_EVENT:
            core.set_flag("MTE1", "MTE2", event)
    for event in buffers:
        if event != _NO_EVENT:
            core.wait_flag("M", "MTE1", event)
            core.set_flag("M", "MTE1", event)


@routine(rf"mma_tile_{_INPUTS}(?P<a_transposed>_ta)?(?P<b_transposed>_tb)?")
def _multiply(core, a, b, is_first, m, k, n, c, *events, a_transposed, b_transposed, bias=None):
    _pass_flags(core, events)
    if not m * k * n:
        return
    side = max(_FRACTAL, a.per_block)
    fits = round_up(max(m, n), side) * side * a.dtype.itemsize <= _L0_BYTES
    require(fits, "it traps on so many rows or columns")
    left = _read(a, k, m).T if a_transposed else _read(a, m, k)
    right = _read(b, n, k).T if b_transposed else _read(b, k, n)
    product = left.astype(c.dtype) @ right.astype(c.dtype)
    if not is_first:
        product += _read(c, m, n)
    elif bias:
        product += bias._replace(sizes=(n,), strides=(1,)).read().astype(c.dtype)
    # It computes every row of the accumulator, from whatever lies beyond the operands.
    whole = np.full((c.sizes[1] * c.sizes[2], n), poison(c.dtype))
    whole[:m] = product
    _write(c, whole, padding=poison(c.dtype))
    core.tally.multiply_adds += m * k * n


@routine(rf"mma_tile_with_{ANY}_bias_{_INPUTS}")
def _multiply_with_bias(core, a, b, is_first, m, k, n, bias, c, *events):
    _multiply(
        core, a, b, is_first, m, k, n, c, *events, a_transposed=False, b_transposed=False, bias=bias
    )


@routine(r"fixpipe_nz2nd_(?:float_to_(?:float|half|bfloat16_t)|int32_t_to_int32_t)_4d_to_2d")
def _store(core, matrix, array, quantisation, relu, channel_split, unit_flag=0):
    if relu > 1 or channel_split:
        raise Unsupported(f"{core.routine} with a leaky ReLU or split channels")
    if not array.size:
        return
    require(array.is_contiguous or array.width == 1, "it takes its rows for contiguous")
    require(bool(quantisation) == (array.dtype != matrix.dtype), "it is given the wrong conversion")
    values = _read(matrix, *array.sizes)
    array.write((np.maximum(values, 0) if relu else values).astype(array.dtype))
    core.tally.stored += array.size * array.dtype.itemsize
