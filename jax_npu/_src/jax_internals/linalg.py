"""Lowers JAX's decompositions to the custom calls that xla_lowering/frontend/linalg.py takes.

For a platform that it does not know, JAX has no rule for most of these. Its rules for the rest
grow with the matrix, or do not pivot, or hide a decomposition that the card has an operator for.
"""

from __future__ import annotations

import json
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import config, core
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.lib import xla_client

from jax_npu._src.jax_internals.late_rules import register_by_name

# The parameters that each primitive passes on. Its others only choose among equal algorithms.
_PARAMETERS = {
    linalg.cholesky_update_p: (),
    linalg.eig_p: ("compute_left_eigenvectors", "compute_right_eigenvectors"),
    linalg.eigh_p: ("lower", "subset_by_index"),
    linalg.geqp3_p: (),
    linalg.hessenberg_p: (),
    linalg.lu_p: (),
    linalg.ormqr_p: ("left", "transpose"),
    linalg.qr_p: ("full_matrices",),
    linalg.schur_p: ("compute_schur_vectors",),
    linalg.svd_p: ("full_matrices", "compute_uv", "subset_by_index"),
    linalg.tridiagonal_p: ("lower",),
    linalg.tridiagonal_solve_p: ("perturb_singular",),
}
_SPSOLVE = "npu.spsolve"


def _target(primitive: Any) -> str:
    return f"npu.{primitive.name}"


def _batch_sharding(primitive: Any, ctx: Any) -> dict[str, Any]:
    """Lets each device keep its own share of a batch of matrices."""
    batch = ctx.avals_in[0].ndim - (1 if primitive is linalg.tridiagonal_solve_p else 2)
    shapes = [aval.shape for aval in (*ctx.avals_in, *ctx.avals_out)]
    if not batch or not all(map(core.is_constant_shape, shapes)):
        return {}
    attributes = {"mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch)})}
    if config.use_shardy_partitioner.value:
        avals = ctx.avals_in, ctx.avals_out
        rule = linalg._build_sdy_sharding_rule(ctx.module_context, batch, *avals)
        attributes["sdy.sharding_rule"] = rule
    return attributes


def _custom_call(primitive: Any) -> Any:
    def rule(ctx: Any, *operands: Any, **params: Any) -> Any:
        options = {name: params[name] for name in _PARAMETERS[primitive]}
        config = json.dumps(options, default=operator.methodcaller("item"))  # NumPy's scalars.
        lowering = jax.ffi.ffi_lowering(
            _target(primitive),
            backend_config=config,
            api_version=1,
            extra_attributes=_batch_sharding(primitive, ctx),
        )
        return lowering(ctx, *operands)

    return rule


def _qr(ctx: Any, a: Any, **params: Any) -> Any:
    if (dtype := ctx.avals_in[0].dtype).itemsize < 4:  # JAX promises this error off a TPU.
        raise NotImplementedError(f"Unsupported dtype {dtype}")
    # The card's operator does not pivot. JAX's own rule then builds on geqp3.
    rule = mlir.lower_fun(linalg._qr_lowering) if params["pivoting"] else _custom_call(linalg.qr_p)
    return rule(ctx, a, **params)


def _schur(ctx: Any, a: Any, **params: Any) -> Any:
    if params["sort_eig_vals"]:
        raise NotImplementedError("schur cannot sort eigenvalues, on the NPU as on the CPU")
    return _custom_call(linalg.schur_p)(ctx, a, **params)


def _spsolve(ctx: Any, *operands: Any, **_: Any) -> Any:
    """As on the CPU, the tolerance and the ordering are ignored."""
    return jax.ffi.ffi_lowering(_SPSOLVE, api_version=1)(ctx, *operands)


def _permutation(pivots: Any, *, permutation_size: int) -> Any:
    """Follows each row back through the swaps. JAX's own rule scatters twice for each."""
    rows = linalg._generic_lu_pivots_to_permutation(pivots[..., :0], permutation_size)
    if 0 in (*pivots.shape, permutation_size):
        return rows

    def undo(rows: Any, swap: Any) -> Any:
        i, j = swap
        return jnp.where(rows == i, j[..., None], jnp.where(rows == j[..., None], i, rows)), None

    rows, pivots = core.auto_insert_reshard(rows, pivots)
    swaps = jnp.arange(pivots.shape[-1], dtype=pivots.dtype), jnp.moveaxis(pivots, -1, 0)
    return jax.lax.scan(undo, rows, swaps, reverse=True)[0]


def register_linalg(platform: str) -> None:
    special = {linalg.qr_p: _qr, linalg.schur_p: _schur}
    for primitive in _PARAMETERS:
        mlir.register_lowering(primitive, special.get(primitive, _custom_call(primitive)), platform)
        xla_client.register_custom_call_as_batch_partitionable(_target(primitive))
    register_by_name("spsolve", _spsolve, platform)
    rule = mlir.lower_fun(_permutation, multiple_results=False)
    mlir.register_lowering(linalg.lu_pivots_to_permutation_p, rule, platform)
    # jax.export refuses any other custom call.
    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(map(_target, _PARAMETERS), [_SPSOLVE])
