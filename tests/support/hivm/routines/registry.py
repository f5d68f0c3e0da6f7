"""Finds a routine's model by its name."""

import functools
import re

import ml_dtypes
import numpy as np

from support.hivm.errors import Unsupported

C_TYPES = {
    "bool": np.dtype(bool),
    "half": np.dtype(np.float16),
    "bfloat16_t": np.dtype(ml_dtypes.bfloat16),
    "float": np.dtype(np.float32),
    **{f"int{bits}_t": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
# Patterns for the sets of types that routines exist for.
ANY = f"(?:{'|'.join(C_TYPES)})"
FLOATS = "(?:half|float)"
NUMBERS = "(?:half|float|int16_t|int32_t)"
WORDS = "(?:half|bfloat16_t|float|u?int16_t|u?int32_t)"

_MODELS = []


def routine(pattern):
    """Registers a model. It takes the core, the call's arguments, and the named groups."""

    def register(model):
        _MODELS.append((re.compile(pattern), model))
        return model

    return register


@functools.cache
def find(name):
    for pattern, model in _MODELS:
        if match := pattern.fullmatch(name):
            return functools.partial(model, **match.groupdict())
    raise Unsupported(f"the routine {name}")
