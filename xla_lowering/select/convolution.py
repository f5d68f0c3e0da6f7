"""The three convolutions that the cube has."""

from __future__ import annotations

from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Window
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Value
from xla_lowering.select.library import In, Out, call, dense
from xla_lowering.select.matmul import cube_math_type
from xla_lowering.select.tables import selects

_FORMATS = {4: 0, 5: 30}  # NCHW and NCDHW, by rank.


def _geometry(window: Window, even: bool = False) -> tuple[Shape, Shape, Shape]:
    """The stride, padding and dilation."""
    _, strides, lows, highs, _, dilations = zip(*window)
    padding = lows if even or lows == highs else sum(zip(lows, highs), ())
    return strides, padding, dilations


@selects("convolution", "transposed_convolution")
def convolution(
    out: Value,
    x: Value,
    kernel: Value,
    *,
    window: Window,
    groups: int,
    precision: str,
    channels_last: bool,
) -> Value:
    transposed, form = out.op == "transposed_convolution", _FORMATS[x.rank]
    axes = (0, x.rank - 1, *range(1, x.rank - 1)) if channels_last else None
    # With one row that long, the library crashes on a strided operand before it would copy it.
    width = out.shape[-2 if channels_last else -1]
    if transposed and x.rank == 4 and x.shape[0] == x.shape[2] == 1 and width > 4096:
        x, kernel = dense(x), dense(kernel)
    return call(
        "aclnnConvolution",
        *(In(x, form), In(kernel, form), None),
        *_geometry(window, even=transposed),
        transposed,
        tuple(slide.low - slide.high if transposed else 0 for slide in window),
        groups,
        Out(*out.type, form, axes),
        cube_math_type(x.dtype, precision),
    )


@selects("kernel_gradient")
def kernel_gradient(
    out: Value, x: Value, cotangent: Value, *, window: Window, groups: int, precision: str
) -> Value:
    form = _FORMATS[x.rank]
    kernel = ops.full(out.shape, 0, out.dtype)  # The operator wants it, but only for its shape.
    return call(
        "aclnnConvolutionBackward",
        *(In(cotangent, form), In(x, form), In(kernel, form), out.shape[:1]),
        *_geometry(window),
        *(False, (0,) * len(window), groups, (False, True, False)),
        cube_math_type(x.dtype, precision),
        *(None, Out(*out.type, form), None),
    )
