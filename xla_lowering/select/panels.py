"""The steps of blocked linear algebra, as generated kernels. Without those they are loops."""

from __future__ import annotations

from xla_lowering.codegen.panels import cholesky, elimination, substitution
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Value, bundle
from xla_lowering.select.tables import offers
from xla_lowering.target import Target


def _has_kernel(target: Target, a: Value) -> bool:
    """A single column has no loop to spare."""
    return target.fuses and a.dtype is F32 and a.shape[1] > 1


@offers.asking("substitution")
def solve(target: Target, out: Value, a: Value, b: Value, **form: bool) -> Value | None:
    return substitution.solve(a, b, target.chip, **form)[0] if _has_kernel(target, a) else None


@offers.asking("cholesky_block")
def cholesky_block(target: Target, out: Value, a: Value) -> Value | None:
    return cholesky.factor(a, target.chip)[0] if _has_kernel(target, a) else None


@offers.asking("lu_panel")
def lu_panel(
    target: Target, out: Value, columns: Value, start: Value, *, outputs: Outputs
) -> Value | None:
    if not _has_kernel(target, columns):
        return None
    results = elimination.factors(columns, start, target.chip)
    return bundle(results) if results else None
