"""The random generators."""

from __future__ import annotations

import os

import numpy as np

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import imports
from xla_lowering.host import on_host
from xla_lowering.ir.dtypes import U64
from xla_lowering.ir.value import Type, Value


@imports("rng_bit_generator")
def rng_bit_generator(op: Op, state: Value) -> list[Value]:
    if state.dtype is not U64 or state.shape not in ((2,), (3,)):
        raise op.unsupported(f"with a state of {state.type}")
    return op.make_many(op.name, [state], algorithm=op.enum("rng_algorithm"))


def _fresh_state(token: np.ndarray) -> list[np.ndarray]:
    return [token, np.frombuffer(os.urandom(16), np.uint64)]


@imports("rng")
def rng(op: Op, a: Value, b: Value, _shape: Value) -> Value:
    """The numbers must differ between runs and a program keeps no state, so the host seeds it."""
    dtype = op.type.dtype
    if op.enum("rng_distribution") != "UNIFORM" or dtype.kind not in "fiu":
        raise op.unsupported(f"of {op.enum('rng_distribution')} {dtype}")
    token = op.importer.effects
    op.importer.effects, state = on_host(
        "rng_seed", _fresh_state, [token], [token.type, Type(U64, (2,))]
    )
    return op.make("rng_uniform", [state, a, b])
