"""Functions that the library has no operator for: `python -m benchmarks.kernels`. Nothing is run.

A plan's bytes are given over those of its arguments and results, which any plan must touch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

import jax_npu
from benchmarks.plans import CHIP, Plan, bf16, f32, i32
from benchmarks.tables import Section, Target, duration, summary, times


class Function(NamedTuple):
    plan: Plan
    most_kernels: int
    most_traffic: float


def _dropout(seed: jax.Array, x: jax.Array, impl: str = "threefry2x32") -> jax.Array:
    keeps = jax.random.bernoulli(jax.random.wrap_key_data(seed, impl=impl), 0.9, x.shape)
    return jnp.where(keeps, x / 0.9, 0)


def _laplacian(u: jax.Array) -> jax.Array:
    p = jnp.pad(u, 1)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


def _batch_norm(x: jax.Array, scale: jax.Array, shift: jax.Array) -> jax.Array:
    mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    return jax.nn.relu((x - mean) * lax.rsqrt(variance + 1e-5) * scale + shift)


def _recurrence(gates: jax.Array, inputs: jax.Array) -> jax.Array:
    step = lambda h, x: (x[0] * h + x[1],) * 2
    return lax.scan(step, jnp.zeros(gates.shape[1:]), (gates, inputs))[1]


def _iteration(x: jax.Array) -> jax.Array:
    return lax.fori_loop(0, 1000, lambda _, x: jnp.cos(x) / 2 + x / 10, x)


_X, _INDICES, _TOKENS = f32(2048, 2048), i32(2048), bf16(32, 512, 768)
_SEED, _RBG_SEED = (jax.ShapeDtypeStruct((words,), "uint32") for words in (2, 4))
FUNCTIONS = {
    "argmin of rows": Function((partial(jnp.argmin, axis=1), _X), 2, 1.3),
    "argmin of columns": Function((partial(jnp.argmin, axis=0), _X), 2, 1.3),
    "argmin of all": Function((jnp.argmin, _X), 2, 1.3),
    "take of rows": Function((partial(jnp.take, axis=0), _X, _INDICES), 2, 1.3),
    "take of columns": Function((partial(jnp.take, axis=1), _X, _INDICES), 2, 1.3),
    "one_hot": Function((partial(jax.nn.one_hot, num_classes=2048), _INDICES), 2, 1.3),
    "select, transposed": Function((lambda x, y: jnp.where(x > 0, x, y.T), _X, _X), 2, 1.3),
    "linspace": Function((partial(jnp.linspace, num=1 << 22), f32(), f32()), 2, 1.3),
    "normal": Function((partial(jax.random.normal, shape=(2048, 2048)), _SEED), 2, 1.1),
    "dropout on three axes": Function((_dropout, _SEED, _TOKENS), 2, 1.1),
    "dropout on four axes": Function((_dropout, _SEED, f32(32, 12, 512, 512)), 2, 1.1),
    "dropout with an rbg key": Function((partial(_dropout, impl="rbg"), _RBG_SEED, _TOKENS), 4, 4),
    "flip": Function((jnp.flip, _X), 1, 1.1),
    "mod of floats": Function((jnp.mod, _X, _X), 1, 1.1),
    "cummax of rows": Function((partial(lax.cummax, axis=1), _X), 3, 1.6),
    "cummax of all": Function((lax.cummax, f32(1 << 22)), 3, 1.6),
    "segment_max, 65,536 rows of 128": Function(
        (partial(jax.ops.segment_max, num_segments=1000), f32(65536, 128), i32(65536)), 4, 2.2
    ),
    "a five-point stencil": Function((_laplacian, _X), 3, 3.1),
    "batch norm and relu, NHWC": Function(
        (_batch_norm, f32(64, 56, 56, 256), f32(256), f32(256)), 6, 2.1
    ),
    "a linear recurrence, 2,048 steps": Function((_recurrence, *[f32(2048, 1024)] * 2), 2, 1.2),
    "1,000 trips on 64 numbers": Function((_iteration, f32(64)), 2, 4),
}


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def sections(wanted: Callable[[str], bool]) -> Iterator[Section]:
    title = f"What the library lacks, as planned for an {CHIP} (times are estimates)"
    section = Section(title, ("", "Kernels", "Bytes", "Estimated time"))
    for name in filter(wanted, FUNCTIONS):
        (fn, *args), most_kernels, most_traffic = FUNCTIONS[name]
        plan = jax_npu.explain(fn, *args, target=CHIP)
        kernels = len(plan.device_kernels)
        traffic = plan.bytes_moved / _bytes([args, jax.eval_shape(fn, *args)])
        section.rows.append((name, str(kernels), times(traffic), duration(plan.device_seconds)))
        is_met = kernels <= most_kernels and traffic <= most_traffic and not plan.ai_cpu_ops
        goal = f"at most {most_kernels} kernels, {times(most_traffic)}"
        section.targets.append(Target(name, f"{kernels} kernels, {times(traffic)}", goal, is_met))
    if section.rows:
        yield section


if __name__ == "__main__":
    (section,) = sections(lambda _: True)
    print(section, summary([section]), sep="\n")
