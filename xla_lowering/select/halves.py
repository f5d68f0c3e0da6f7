"""Rotary embeddings and SwiGLU, on the library's operators."""

from __future__ import annotations

import math

from xla_lowering.ir import views
from xla_lowering.ir.value import Value
from xla_lowering.select.library import Out, call, call_many, contiguous
from xla_lowering.select.tables import offers, require

_MOST_ROWS, _WIDEST = 999, 894


@offers("rotary")
def rotary(
    out: Value, x: Value, cos: Value, sin: Value, *, in_pairs: bool, backwards: bool
) -> Value:
    """The operator takes [batch, positions, heads, width], with tables by position alone."""
    order = [axis for axis in views.memory_order(x) if axis != x.rank - 1] + [x.rank - 1]
    x, cos, sin = (each.transpose(order) for each in (x, cos, sin))
    varying = [a for a in range(x.rank - 1) if cos.layout.strides[a] or sin.layout.strides[a]]
    first, end = (varying[0], varying[-1] + 1) if varying else (1, 1)
    if in_pairs and math.prod(x.shape[:first] + x.shape[end:-1]) > _MOST_ROWS:
        first = 0  # The tables are then repeated for the batch.
    shape = (*map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:-1])), x.shape[-1])
    sharing = shape[0] * shape[2] if in_pairs else max(shape[0], shape[2])
    require(
        sharing <= _MOST_ROWS and shape[3] <= _WIDEST, "its batch, heads or width are too large"
    )
    own = (0,) * first + (slice(None),) * (end - first) + (0,) * (x.rank - 1 - end)
    tables = [each[own].reshape(1, shape[1], 1, -1) for each in (cos, sin)]
    given, y = (x.reshape(*shape), *tables), Out(x.dtype, shape)
    if backwards:
        unused = Out(*tables[0].type)
        turned = call_many(
            "aclnnRotaryPositionEmbeddingGrad", *given, None, int(in_pairs), y, unused, unused
        )[0]
    else:
        turned = call("aclnnRotaryPositionEmbedding", *given, int(in_pairs), y)
    return views.untranspose(turned.reshape(*x.shape), order)


def _rows(x: Value) -> Value:
    return x.reshape(-1, x.shape[-1])


@offers("swiglu")
def swiglu(out: Value, x: Value) -> Value:
    return call("aclnnSwiGlu", contiguous(_rows(x)), 1, Out(*_rows(out).type)).reshape(*out.shape)


@offers("swiglu_gradient")
def swiglu_gradient(out: Value, dy: Value, x: Value) -> Value:
    require(not dy.shape[-1] * dy.dtype.itemsize % 64, "a row is no multiple of 64 bytes")
    dx = call("aclnnSwiGluGrad", _rows(dy), _rows(x), 1, Out(*_rows(x).type))
    return dx.reshape(*out.shape)
