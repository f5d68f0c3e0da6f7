"""dot_general, ragged_dot and convolution."""

from __future__ import annotations

import re
from typing import Any

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.reductions import window_of
from xla_lowering.frontend.registry import composites, imports
from xla_lowering.ir import control, dtypes, ops, views
from xla_lowering.ir.attributes import Contraction, Precision
from xla_lowering.ir.value import Value, make


def _algorithm_of(op: Op) -> dict[str, str]:
    return dict(re.findall(r"(\w+) = (\w+)", str(op["algorithm"]))) if "algorithm" in op else {}


def _operand_types(op: Op) -> list[str]:
    """What the algorithm rounds the operands to, if it takes one pass. More stand for float32."""
    algorithm = _algorithm_of(op)
    if algorithm.get("num_primitive_operations") != "1":
        return []
    return [algorithm["lhs_precision_type"], algorithm["rhs_precision_type"]]


def _precision_of(op: Op) -> Precision:
    """The highest that either operand asks for."""
    if _operand_types(op) == ["tf32", "tf32"]:
        return "HIGH"
    holders = [name for name in ("precision_config", "composite_attributes") if name in op]
    text = "".join(str(op[name]) for name in holders)
    return "HIGHEST" if "HIGHEST" in text else "HIGH" if "HIGH" in text else "DEFAULT"


def _contraction_of(op: Op, a: Value) -> Contraction:
    if op.name == "dot":  # XLA's partitioner writes a plain product as this.
        return Contraction((), (a.rank - 1,), (), (0,))
    numbers, kinds = op.fields("dot_dimension_numbers"), ("batching", "contracting")
    return Contraction(
        *(numbers(f"{side}_{kind}_dimensions") for side in ("lhs", "rhs") for kind in kinds)
    )


@imports("dot_general", "dot")
def dot_general(op: Op, a: Value, b: Value) -> Value:
    if names := _operand_types(op):
        a, b = (x.astype(dtypes.BY_NAME.get(name, x.dtype)) for x, name in zip((a, b), names))
    return op.make("dot_general", [a, b], axes=_contraction_of(op, a), precision=_precision_of(op))


def _ragged_numbers(op: Op) -> list[tuple[int, ...]]:
    """The batching and the contracting axes of both sides, the ragged one, and the group's."""
    name = "ragged_dot_dimension_numbers"
    if name not in op:
        return [tuple(map(int, axes)) for axes in op["composite_attributes"][name]]
    kinds = [f"{side}_{kind}" for kind in ("batching", "contracting") for side in ("lhs", "rhs")]
    return [op.fields(name)(f"{kind}_dimensions") for kind in (*kinds, "lhs_ragged", "rhs_group")]


@imports("mhlo.ragged_dot")
@composites("chlo.ragged_dot")
def ragged_dot(op: Op, x: Value, y: Value, sizes: Value) -> Any:
    """Takes the forms that jax_npu lowers to: a batch is first, and then the rows or the groups."""
    (dtype, shape), b, of_rows = op.type, sizes.rank - 1, y.rank > x.rank
    batch, inner = (0,) * b, (b + of_rows,)
    expected = [batch, batch, inner, inner, (b,), (b,) * of_rows]
    if x.rank != b + 2 or y.rank != x.rank + of_rows or _ragged_numbers(op) != expected:
        if op.name == "composite":
            return NotImplemented
        raise op.unsupported(f"with {op['ragged_dot_dimension_numbers']}")
    shape = shape[-2:] if of_rows else (shape[0], *shape[-2:])
    product = lambda *xs: [make("ragged_dot", xs, dtype, shape, precision=_precision_of(op))]
    if not b:
        return product(x, y, sizes)
    (results,) = control.map_elements(product, [x, y, sizes], rank=1)
    return results if of_rows else views.move_axis(results, 0, 1)


def _axes(layout: str, *leading: str) -> list[int]:
    """Where a layout such as "b, 0, 1, f" has the axes named `leading`, then the spatial ones."""
    names = [name.strip() for name in layout.split(",")]
    return [names.index(name) for name in (*leading, *map(str, range(len(names) - 2)))]


@imports("convolution")
def convolution(op: Op, lhs: Value, rhs: Value) -> Value:
    dtype, shape = op.type
    if not lhs.size or not rhs.size:
        return ops.full(shape, 0, dtype)
    layouts = re.findall(r"\[(.*?)\]", str(op["dimension_numbers"]))
    lhs_axes, rhs_axes, out_axes = (
        _axes(layout, *leading) for layout, leading in zip(layouts, ("bf", "oi", "bf"))
    )
    reversed_axes = [axis for axis, flag in enumerate(op.ints("window_reversal"), 2) if flag]
    x, kernel = lhs.transpose(lhs_axes), views.reverse(rhs.transpose(rhs_axes), reversed_axes)
    result = make(
        "general_convolution",
        [x, kernel],
        dtype,
        tuple(shape[axis] for axis in out_axes),
        window=window_of(op, kernel.shape[2:], "lhs_dilation", "rhs_dilation"),
        groups=op["feature_group_count"].value,
        batch_groups=op["batch_group_count"].value,
        precision=_precision_of(op),
        channels_last=out_axes[1] == len(shape) - 1,
        sums_over_batch=lhs_axes[1] == rhs_axes[1] == 0,
    )
    return views.untranspose(result, out_axes)
