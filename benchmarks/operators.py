"""Single operators, each on about 4 million float32 elements."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.workload import Builder, Workload, integers, normal
from examples import gpt2

SQUARE, ODD = (2048, 2048), (1999, 2101)


def argmin(shape: tuple[int, int], axis: int) -> Workload:
    # torch.min finds the same indices several times faster than torch.argmin does.
    return Workload(partial(jnp.argmin, axis=axis), (normal(*shape),), lambda x: x.min(axis)[1])


def take(shape: tuple[int, int], axis: int) -> Workload:
    args = normal(*shape), integers(shape[axis], shape[axis])
    return Workload(partial(jnp.take, axis=axis), args, lambda x, i: x.index_select(axis, i))


def one_hot(count: int, depth: int) -> Workload:
    # torch's own one_hot writes int64, which is twice the work.
    in_torch = lambda i: torch.zeros(count, depth).scatter_(1, i.long()[:, None], 1.0)
    return Workload(partial(jax.nn.one_hot, num_classes=depth), (integers(depth, count),), in_torch)


def nan_to_num(shape: tuple[int, int]) -> Workload:
    x = normal(*shape)
    x.flat[::7], x.flat[1::11], x.flat[2::13] = np.nan, np.inf, -np.inf
    limits = {"posinf": 9.0, "neginf": -9.0}
    return Workload(partial(jnp.nan_to_num, **limits), (x,), partial(torch.nan_to_num, **limits))


def sigmoid(shape: tuple[int, int]) -> Workload:
    return Workload(jax.nn.sigmoid, (normal(*shape),), torch.sigmoid)


def linspace(count: int) -> Workload:
    ends = np.array(0, np.float32), np.array(100, np.float32)
    return Workload(partial(jnp.linspace, num=count), ends, partial(torch.linspace, steps=count))


def softmax() -> Workload:
    return Workload(jax.nn.softmax, (normal(4096, 1000),), partial(torch.softmax, dim=-1))


def layer_norm() -> Workload:
    args = normal(5461, 768), normal(768, seed=1), normal(768, seed=2)
    return Workload(gpt2.layer_norm, args, lambda x, *affine: torch.layer_norm(x, [768], *affine))


def cumsum() -> Workload:
    return Workload(partial(jnp.cumsum, axis=1), (normal(*ODD),), partial(torch.cumsum, dim=1))


def sort() -> Workload:
    return Workload(jnp.sort, (normal(4096, 1000),), lambda x: x.sort()[0])


def top_k() -> Workload:
    return Workload(partial(jax.lax.top_k, k=50), (normal(80, 50257),), lambda x: x.topk(50)[:])


def scatter_add() -> Workload:
    args = normal(10_000, 128), integers(10_000, 32_768), normal(32_768, 128, seed=1)
    return Workload(lambda x, i, u: x.at[i].add(u), args, lambda x, i, u: x.index_add(0, i, u))


BASIC: dict[str, Builder] = {
    "argmin along rows, 2048x2048": partial(argmin, SQUARE, 1),
    "argmin along rows, 1999x2101": partial(argmin, ODD, 1),
    "argmin along columns, 2048x2048": partial(argmin, SQUARE, 0),
    "argmin along columns, 1999x2101": partial(argmin, ODD, 0),
    "take rows, 2048x2048": partial(take, SQUARE, 0),
    "take rows, 1999x2101": partial(take, ODD, 0),
    "take columns, 2048x2048": partial(take, SQUARE, 1),
    "take columns, 1999x2101": partial(take, ODD, 1),
    "one_hot, 2048x2048": partial(one_hot, *SQUARE),
    "one_hot, 41999x101": partial(one_hot, 41_999, 101),
    "nan_to_num, 2048x2048": partial(nan_to_num, SQUARE),
    "nan_to_num, 1999x2101": partial(nan_to_num, ODD),
    "sigmoid, 2048x2048": partial(sigmoid, SQUARE),
    "sigmoid, 1999x2101": partial(sigmoid, ODD),
    "linspace, 4194304": partial(linspace, 4_194_304),
    "linspace, 4199899": partial(linspace, 4_199_899),
}

COMPOUND: dict[str, Builder] = {
    "softmax, 4096x1000": softmax,
    "layer norm, 5461x768": layer_norm,
    "cumsum, 1999x2101": cumsum,
    "sort, 4096x1000": sort,
    "top_k, 50 of 80x50257": top_k,
    "scatter-add, 32768 rows of 128": scatter_add,
}
