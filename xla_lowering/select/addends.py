"""A sum that an operator takes in: a matrix product's bias, or what goes into a norm."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.ir.dtypes import F32, FLOATS
from xla_lowering.ir.matching import Match, Users, either_way
from xla_lowering.ir.value import Value, bundle
from xla_lowering.select.library import Out, call, call_many, scalar
from xla_lowering.select.matmul import cube_math_type
from xla_lowering.select.tables import biases, idioms, pairs


def _products_in(out: Value, users: Users) -> Iterator[tuple[Value, Value]]:
    """A single product that only this sum needs, and what is added to it."""
    for term, addend in either_way(out) if out.dtype in FLOATS else ():
        product = term.base
        if product.op != "matmul" or product.shape[0] > 1 or product.size != out.size:
            continue
        dies = users.only(term) is out and (term is product or users.only(product) is term)
        if dies and term.layout.is_dense and product.operands[0].dtype is out.dtype:
            yield product, addend


def _addmm(out: Value, product: Value, addend: Value) -> Match:
    def build(addend: Value, a: Value, b: Value) -> Value:
        matrix, one = addend.reshape(*product.shape[1:]), scalar(1, out.dtype)
        addend = matrix if matrix.layout.strides[0] else matrix[0]
        mode = cube_math_type(out.dtype, product.attrs["precision"])
        how = (one, one, Out(*matrix.type), mode)
        total = call("aclnnAddmm", addend, a[0], b[0], *how)
        return total.reshape(*out.shape)

    return Match(out, [addend, *product.operands], build)


@biases("add", makes="aclnnAddmm")
@pairs("add", makes="aclnnAddmm", priority=1)
def with_bias(out: Value, users: Users) -> Iterator[Match]:
    for product, addend in _products_in(out, users):
        matrix = addend.reshape(*product.shape[1:])
        if matrix.base.op != "view" and matrix.layout.strides in ((0, 0), (0, 1)):
            yield _addmm(out, product, addend)


@pairs("add", makes="aclnnAddmm", priority=1)
def with_matrix(out: Value, users: Users) -> Iterator[Match]:
    for product, addend in _products_in(out, users):
        if addend.layout.is_dense and out.dtype is F32:  # It would take others through float32.
            yield _addmm(out, product, addend)


@idioms("call", makes="aclnnAddRmsNorm")
def sum_then_norm(norm: Value, users: Users) -> Iterator[Match]:
    """A residual connection, and the next block's norm."""
    if norm.attrs["operator"] != "aclnnRmsNorm":
        return
    rows, weight = norm.operands
    total = rows.base
    if total.op != "add" or weight.dtype is not rows.dtype or rows.size != total.size:
        return
    readers = [x for user in users[total] for x in (user, *users[user])]
    is_first = norm is next(x for x in readers if x.attrs.get("operator") == "aclnnRmsNorm")
    if not (is_first and rows.layout.is_dense and all(x.layout.is_dense for x in total.operands)):
        return

    def results(a: Value, b: Value, weight: Value) -> list[Value]:
        epsilon, outputs = norm.attrs["arguments"][2], [Out(*of) for of in norm.attrs["outputs"]]
        terms = (x.reshape(*rows.shape) for x in (a, b))
        return call_many("aclnnAddRmsNorm", *terms, weight, epsilon, *outputs, outputs[0])

    inputs = [*total.operands, weight]
    yield Match(total, inputs, lambda *xs: results(*xs)[2].reshape(*total.shape))
    yield Match(norm, inputs, lambda *xs: bundle(results(*xs)[:2]))
