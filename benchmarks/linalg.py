"""Linear algebra in float32: `python -m benchmarks.linalg`.

Each row has the estimate for a card, and the simulator's time beside XLA:CPU's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_npu
from benchmarks.measure import NPU, XLA, measure
from benchmarks.tables import Section, Target, duration, summary, times
from benchmarks.workload import Builder, Workload, integers, normal

CHIP = "Ascend910B3"
_forward = partial(jax.scipy.linalg.solve_triangular, lower=True)


class Row(NamedTuple):
    build: Builder
    most_seconds: float


def _well_conditioned(*shape: int) -> np.ndarray:
    """Symmetric and positive definite too."""
    a, n = normal(*shape), shape[-1]
    return (a + a.swapaxes(-1, -2)) / np.float32(8 * n**0.5) + np.eye(n, dtype=np.float32)


def _gaussian_process(n: int = 4096) -> Workload:
    """The marginal likelihood, and its gradient."""

    def loss(theta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        distances = jnp.square((x[:, None] - x) / theta[1]).sum(-1)
        low = jnp.linalg.cholesky(theta[0] * jnp.exp(-distances / 2) + theta[2] * jnp.eye(n))
        return jnp.square(_forward(low, y)).sum() / 2 + jnp.log(jnp.diag(low)).sum()

    args = np.float32([1, 1, 0.5]), normal(n, 4), normal(n, seed=1)
    return Workload(jax.value_and_grad(loss), args, tolerance=1e-3)


def _periodic_forces(atoms: int = 6400, neighbours: int = 96) -> Workload:
    """Lennard-Jones forces in a periodic box, whose nearest image is a float remainder."""

    def energy(r: jax.Array, near: jax.Array) -> jax.Array:
        d = jnp.mod(r[:, None] - r[near] + 10.0, 20.0) - 10.0
        six = (jnp.square(d).sum(-1) + 1e-6) ** -3
        return (six * six - six).sum()

    lattice = np.float32(np.unravel_index(np.arange(atoms), (19, 19, 19))).T
    others = (np.arange(atoms)[:, None] + 1 + integers(atoms - 1, atoms, neighbours)) % atoms
    args = lattice + normal(atoms, 3) / 20, others.astype(np.int32)
    return Workload(jax.grad(energy), args, tolerance=1e-4)


def _on_a_matrix(fn: Callable, shape: tuple[int, ...], *others: tuple[int, ...]) -> Builder:
    return lambda: Workload(
        fn, (_well_conditioned(*shape), *(normal(*x, seed=1) for x in others)), tolerance=1e-4
    )


def _qr() -> Workload:
    return Workload(jnp.linalg.qr, (normal(2500, 1500),), tolerance=1e-4)


def _eigh(*shape: int) -> Workload:
    """Vectors are not unique, so here and in the SVD they are compared by their product."""

    def comparable(result: Any) -> tuple[np.ndarray, np.ndarray]:
        w, v = map(np.asarray, result)
        return w, v * w[..., None, :] @ v.swapaxes(-1, -2)

    args = (_well_conditioned(*shape),)
    return Workload(jnp.linalg.eigh, args, tolerance=1e-4, comparable=comparable)


def _svd() -> Workload:
    def comparable(result: Any) -> tuple[np.ndarray, np.ndarray]:
        u, s, vt = map(np.asarray, result)
        return s, u * s @ vt

    return Workload(jnp.linalg.svd, (normal(1000, 1000),), tolerance=1e-4, comparable=comparable)


_LARGE = 3000, 3000
ROWS = {
    "Gaussian process, 4,096 points": Row(_gaussian_process, 150e-3),
    "triangular solve, 3,000 by 3,000": Row(_on_a_matrix(_forward, _LARGE, _LARGE), 12e-3),
    "1,024 triangular solves of 64, 128 columns": Row(
        _on_a_matrix(_forward, (1024, 64, 64), (1024, 64, 128)), 3e-3
    ),
    "Cholesky, 3,000": Row(_on_a_matrix(jnp.linalg.cholesky, _LARGE), 25e-3),
    "solve, 3,000": Row(_on_a_matrix(jnp.linalg.solve, _LARGE, _LARGE[:1]), 60e-3),
    "QR, 2,500 by 1,500": Row(_qr, 100e-3),
    "eigh, 1,000": Row(partial(_eigh, 1000, 1000), 400e-3),
    "svd, 1,000": Row(_svd, 500e-3),
    "8,192 inverses of 4x4": Row(_on_a_matrix(jnp.linalg.inv, (8192, 4, 4)), 0.1e-3),
    "8,192 eigh of 3x3": Row(partial(_eigh, 8192, 3, 3), 0.3e-3),
    "periodic forces, 6,400 atoms": Row(_periodic_forces, 2e-3),
}


def sections(wanted: Callable[[str], bool]) -> Iterator[Section]:
    header = "", f"Estimate, {CHIP}", "Simulator", XLA, "Speed-up"
    section = Section("Linear algebra in float32", header)
    for name in filter(wanted, ROWS):
        print(f"measuring {name}", file=sys.stderr)
        build, most = ROWS[name]
        workload, result = build(), measure(build, (NPU, XLA))
        plan = jax_npu.explain(workload.fn, *workload.args, target=CHIP)
        estimate, seconds = duration(plan.device_seconds), map(duration, result.seconds.values())
        section.rows.append((name, estimate, *seconds, times(result.speedup(XLA))))
        is_met = plan.device_seconds <= most and not plan.ai_cpu_ops and not plan.host_ops
        section.targets.append(Target(name, estimate, f"at most {duration(most)}", is_met))
    if section.rows:
        yield section


if __name__ == "__main__":
    (section,) = sections(lambda _: True)
    print(section, summary([section]), sep="\n")
