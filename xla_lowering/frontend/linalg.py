"""fft, cholesky, triangular_solve, and the custom calls that stand for JAX's decompositions."""

from __future__ import annotations

import json
from typing import Any

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import custom_calls, imports
from xla_lowering.ir.value import Value

# jax_npu emits these for JAX's primitives, and writes their parameters to `backend_config` as JSON.
_PRIMITIVES = "cholesky_update eig eigh geqp3 hessenberg lu ormqr qr schur svd tridiagonal"
_ROUTINES = {f"npu.{name}": name for name in (*_PRIMITIVES.split(), "tridiagonal_solve")}
_ROUTINES |= {"Qr": "geqrf", "ProductOfElementaryHouseholderReflectors": "householder_product"}


def _linalg(op: Op, routine: str, operands: tuple[Value, ...], **options: Any) -> list[Value]:
    fixed = tuple((name, tuple(x) if isinstance(x, list) else x) for name, x in options.items())
    return op.make_many("linalg", operands, routine=routine, options=fixed)


def _flags(op: Op, *names: str) -> dict[str, bool]:
    return {name: name in op and op[name].value for name in names}


@custom_calls(*_ROUTINES)
def decomposition(op: Op, *operands: Value) -> list[Value]:
    config = op["backend_config"].value if "backend_config" in op else ""
    routine = _ROUTINES[op["call_target_name"].value]
    return _linalg(op, routine, operands, **json.loads(config or "{}"))


@custom_calls("npu.spsolve")
def spsolve(op: Op, *operands: Value) -> list[Value]:
    return _linalg(op, "spsolve", operands)


@imports("cholesky")
def cholesky(op: Op, a: Value) -> list[Value]:
    return _linalg(op, op.name, (a,), **_flags(op, "lower"))


@imports("triangular_solve")
def triangular_solve(op: Op, a: Value, b: Value) -> list[Value]:
    flags = _flags(op, "left_side", "lower", "unit_diagonal")
    return _linalg(op, op.name, (a, b), transpose_a=op.enum("transpose_a"), **flags)


@imports("fft")
def fft(op: Op, x: Value) -> Value:
    return op.make("fft", [x], kind=op.enum("fft_type"), lengths=op.ints("fft_length"))
