"""Conversions: Vector/Cast/."""

import enum

import numpy as np

from support.hivm.errors import require
from support.hivm.routines.registry import C_TYPES, WORDS, routine

_TARGETS = {
    "float": "float|half|bfloat16_t|int64_t|int32_t|int16_t",
    "half": "float|int32_t|int16_t|int8_t|uint8_t",
    "bfloat16_t": "float|int32_t",
    "u?int8_t": "half",
    "int16_t": "half|float",
    "int32_t": "float|int64_t|int16_t",
    "int64_t": "float|int32_t",
}
_NARROWINGS = "int32_t_to_int8_t|int16_t_to_int8_t|int32_t_to_int16_t|int64_t_to_int32_t"
_MOST_STRIDE = 2**16 - 1  # Of a row, in elements.


class Mode(enum.IntEnum):
    NEAREST_EVEN = 0
    NEAREST_AWAY = 1
    FLOOR = 2
    CEIL = 3
    TRUNCATE = 4
    ODD = 5


_TO_WHOLE = {
    Mode.NEAREST_EVEN: np.rint,
    Mode.NEAREST_AWAY: lambda x: np.trunc(x + np.copysign(0.5, x)),
    Mode.FLOOR: np.floor,
    Mode.CEIL: np.ceil,
    Mode.TRUNCATE: np.trunc,
}


def _whole(x, mode):
    require(mode in _TO_WHOLE, f"it does nothing in the rounding mode {mode}")
    return _TO_WHOLE[mode](x.astype(np.float64))


def _saturated(x, dtype):
    limits = np.iinfo(dtype)
    inside = np.where((x > limits.min) & (x < limits.max), x, 0).astype(dtype)
    inside[x <= limits.min] = limits.min
    inside[x >= limits.max] = limits.max
    return inside


def _rounded(x, dtype, mode):
    """Rounds to a float type that may not hold every value."""
    nearest = x.astype(dtype)
    if mode == Mode.NEAREST_EVEN:
        return nearest
    has_odd = x.dtype == np.float32 and dtype == np.float16
    require(mode in _TO_WHOLE or has_odd, f"it does nothing in the rounding mode {mode}")
    magnitude = lambda bits: np.abs(bits.view(dtype).astype(np.float32).astype(np.longdouble))
    exact, bits = np.abs(x.astype(np.longdouble)), nearest.view(f"u{dtype.itemsize}")
    inner = bits - (magnitude(bits) > exact)
    inexact = magnitude(inner) < exact
    outer = inner + inexact
    is_tie = magnitude(inner) + magnitude(outer) == 2 * exact
    choices = {
        Mode.NEAREST_AWAY: np.where(is_tie, outer, bits),
        Mode.FLOOR: np.where(x < 0, outer, inner),
        Mode.CEIL: np.where(x < 0, inner, outer),
        Mode.TRUNCATE: inner,
        Mode.ODD: inner | inexact,
    }
    return choices[mode].view(dtype)


def convert(x, dtype, mode):
    """Converts as the vector unit does. Integers saturate, and NaN becomes 0."""
    from_integer = x.dtype.kind in "iu"
    if dtype.kind in "iu":
        return _saturated(x if from_integer else _whole(x, mode), dtype)
    if x.dtype == dtype:
        return _whole(x, mode).astype(dtype)
    return x.astype(dtype) if x.itemsize < dtype.itemsize else _rounded(x, dtype, mode)


def _goes_scalar(source, target):
    require(source.sizes == target.sizes, f"it converts {source.sizes} into {target.sizes}")
    if source.suits_vectors and target.suits_vectors:
        strides = (*source.strides[:-1], *target.strides[:-1])
        require(max(strides, default=0) <= _MOST_STRIDE or source.bits == 1, "a stride overflows")
        return False
    dtypes = source.dtype, target.dtype
    require(C_TYPES["bfloat16_t"] not in dtypes, "its scalar branch skips bfloat16")
    require(dtypes != (np.float32, np.float16), "its scalar branch traps")
    return True


def _cast(core, source, target, mode, *, source_type, target_type):
    source = source._replace(dtype=C_TYPES[source_type])
    target = target._replace(dtype=C_TYPES[target_type])
    scalar, x = _goes_scalar(source, target), source.read()
    like_c = scalar and x.dtype.kind in "iu"
    target.write(x.astype(target.dtype) if like_c else convert(x, target.dtype, mode))
    core.count(target, target.width if scalar else 0)


for _source, _targets in _TARGETS.items():
    _types = f"(?P<source_type>{_source})_to_(?P<target_type>{_targets})"
    routine(f"vcast_{_types}_[12]d_with_mode")(_cast)


@routine(rf"vcast_(?:{_NARROWINGS})_[12]d_with_overflow(?:_no_size_align)?")
def _wrap(core, source, target, scratch, mode):
    scalar, x = _goes_scalar(source, target), source.read()
    if target.bits == 8 and not scalar:
        # It picks the low bytes by two transposes, which work in whole blocks.
        scratch.use_as_scratch(source.size if len(source.sizes) == 1 else source.width)
        target.clobber_padding(target.per_block)
    target.write(x.astype(target.dtype))
    core.count(target, target.width if scalar else 0)


@routine(rf"vcast_bool_to_{WORDS}_[12]d_with_temp")
def _from_mask(core, mask, target, scratch, mode):
    scalar = _goes_scalar(mask, target)
    if not scalar:
        scratch.use_as_scratch(2 * scratch.per_block)
    target.write(mask.read().astype(target.dtype))
    core.count(target, target.width if scalar else 0)
