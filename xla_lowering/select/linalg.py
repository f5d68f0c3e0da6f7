"""triangular_solve, qr and svd. A card runs all three on its AI CPU."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.value import Type, Value, bundle
from xla_lowering.select.library import Out, call_many
from xla_lowering.select.tables import selects

_COMPLEX = {dtypes.part_type(x): dtypes.on_card(x) for x in (dtypes.C64, dtypes.C128)}


def _call(operator: str, node: Value, *arguments: Any) -> Value:
    """The results of `node`, from a call whose tensors hold pairs if its operands do."""

    def as_complex(x: Any) -> Any:
        if not isinstance(x, Value | Out) or node.operands[0].rank == 3:
            return x
        of = _COMPLEX[x.dtype], x.shape[:-1]
        return Out(*of) if isinstance(x, Out) else ops.reinterpret(x, *of)

    results = call_many(operator, *map(as_complex, arguments))
    return bundle([ops.reinterpret(x, *of) for x, of in zip(results, node.attrs["outputs"])])


@selects("triangular_solve")
def triangular_solve(out: Value, a: Value, b: Value, *, outputs: tuple[Type], lower: bool) -> Value:
    return _call("aclnnTriangularSolve", out, b, a, not lower, False, False, Out(*b.type), None)


@selects("qr")
def qr(out: Value, a: Value, *, outputs: tuple[Type, Type]) -> Value:
    q, r = outputs
    complete = r.shape[1] > a.shape[2]
    return _call("aclnnLinalgQr", out, a, int(complete), Out(*q), Out(*r))


@selects("svd")
def svd(out: Value, a: Value, *, outputs: tuple[Type, ...]) -> Value:
    s, *vectors = outputs
    full = any(each.shape[2] > s.shape[1] for each in vectors)
    # The operator wants tensors for u and v even when it leaves them alone.
    u, v = vectors or [Type(a.dtype, (1, *a.shape[3:]))] * 2
    return _call("aclnnSvd", out, a, full, bool(vectors), Out(*s), Out(*u), Out(*v))
