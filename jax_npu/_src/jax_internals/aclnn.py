"""The primitive behind `jax_npu.ops.aclnn`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax._src import core, dispatch, dtypes, ffi
from jax._src.export import _export
from jax._src.interpreters import ad, batching, mlir

from jax_npu._src.custom.call import Call

_TARGET = "npu.aclnn"

aclnn_p = core.Primitive("aclnn")
aclnn_p.multiple_results = True
dispatch.simple_impl(aclnn_p)
batching.primitive_batchers[aclnn_p] = functools.partial(ffi.ffi_batching_rule, aclnn_p)


def bind_aclnn(call: Call, arrays: Sequence[Any], shapes: Sequence[Any], method: str | None) -> Any:
    results = tuple(core.ShapedArray(x.shape, x.dtype) for x in shapes)
    if wide := {x.dtype for x in results if dtypes.canonicalize_dtype(x.dtype) != x.dtype}:
        raise TypeError(f"a result of {call.name} is {wide.pop()}, which needs jax_enable_x64")
    arrays = core.auto_insert_reshard(*arrays)
    return aclnn_p.bind(*arrays, call=call, result_avals=results, vmap_method=method)


@aclnn_p.def_abstract_eval
def _results(*arrays: Any, result_avals: Sequence[Any], **_: Any) -> list[Any]:
    """Under `shard_map` they vary along the axes that the arguments do."""
    varying = core.ManualAxisType(varying=core.standard_vma_rule("aclnn", *arrays))
    return [
        x.update(sharding=core.get_cur_mesh_sharding(core.P(*[None] * x.ndim))).update(
            manual_axis_type=varying
        )
        for x in result_avals
    ]


def _jvp(primals: Any, tangents: Any, *, call: Call, result_avals: Any, **params: Any) -> Any:
    if call.reference is None:
        raise ValueError(
            f"{call.name} has no derivative: use jax.custom_vjp, or pass a `reference`"
        )
    reference = functools.partial(call.by_reference, result_avals)
    _, changes = jax.jvp(reference, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))
    return aclnn_p.bind(*primals, call=call, result_avals=result_avals, **params), changes


def _by_reference(ctx: Any, *arrays: Any, call: Call, result_avals: Any, **_: Any) -> Any:
    if call.reference is None:
        platforms = " and ".join(ctx.platforms or ctx.module_context.platforms)
        raise NotImplementedError(
            f"{call.name} has no `reference`, so it runs only on the NPU, and not on {platforms}"
        )
    return mlir.lower_fun(functools.partial(call.by_reference, result_avals))(ctx, *arrays)


def _on_npu(ctx: Any, *arrays: Any, call: Call, **params: Any) -> Any:
    if (config := call.configuration()) is None:
        return _by_reference(ctx, *arrays, call=call, **params)
    aliases = dict(call.aliases)
    rule = jax.ffi.ffi_lowering(
        _TARGET, backend_config=config, api_version=1, operand_output_aliases=aliases
    )
    return rule(ctx, *arrays)


ad.primitive_jvps[aclnn_p] = _jvp
mlir.register_lowering(aclnn_p, _by_reference)


def register_aclnn(platform: str) -> None:
    mlir.register_lowering(aclnn_p, _on_npu, platform)
    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.add(_TARGET)
