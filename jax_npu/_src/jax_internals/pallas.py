"""A `pallas_call`, as the custom call that xla_lowering/frontend/pallas.py takes.

Its function is one step: from a place in the grid and the refs as arrays, to what the refs then
hold and where the blocks start. What cannot be put so is left to JAX's interpreter. Pallas is slow
to import, so that waits until a program has used it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import core, state
from jax._src.export import _export
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from jax_npu._src.jax_internals.late_rules import register_by_name

_CALL, _PROGRAM_ID = "npu.pallas_call", "npu.program_id"
_ID = core.ShapedArray((), np.int32)


def _obstacle(ctx: Any, params: dict[str, Any]) -> str | None:
    """Says why the call must go to JAX's interpreter."""
    from jax._src.pallas import core as pallas

    from xla_lowering.provenance import ASKED_TO_INTERPRET

    jaxpr, mapping = params["jaxpr"], params["grid_mapping"]
    avals = *ctx.avals_in, *ctx.avals_out, *(x.aval for x in jaxpr.invars)
    dims = [dim for block in mapping.block_mappings for dim in block.block_shape]
    if params["interpret"]:
        return ASKED_TO_INTERPRET
    if mapping.num_dynamic_grid_bounds or not core.is_constant_shape(mapping.grid):
        return "the size of its grid is known only at run time"
    if not all(core.is_constant_shape(aval.shape) for aval in avals):
        return "it has a symbolic shape"
    if params["mesh"] is not None or mapping.local_grid_env is not None:
        return "it runs on a mesh of cores"
    if not all(isinstance(effect, state.RefEffect) for effect in jaxpr.effects):
        return "it prints, communicates or has another effect"
    if any(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended) for aval in avals):
        return "it has a ref of keys or of semaphores"
    if any(isinstance(dim, pallas.Element) and dim.padding != (0, 0) for dim in dims):
        return "a BlockSpec has padding"
    return None


def _function(ctx: Any, function: Callable, avals: Sequence[Any]) -> ir.Attribute:
    """Adds it to the module, and returns its symbol."""
    module, avals = ctx.module_context, [core.ShapedArray(x.shape, x.dtype) for x in avals]
    types = [ir.RankedTensorType.get(x.shape, mlir.dtype_to_ir_type(x.dtype)) for x in avals]
    op: Any = func.FuncOp(function.__name__, (types, []), ip=module.ip)
    op.sym_visibility = ir.StringAttr.get("private")
    module.symbol_table.insert(op)
    with ir.InsertionPoint(entry := op.add_entry_block()):
        inner = ctx.replace(avals_in=avals, const_lowering={})
        results = mlir.lower_fun(function)(inner, *entry.arguments)
        func.ReturnOp(results)
    op.function_type = ir.TypeAttr.get(ir.FunctionType.get(types, [x.type for x in results]))
    return ir.FlatSymbolRefAttr.get(op.name.value)


def _step(ctx: Any, jaxpr: Any, mapping: Any) -> ir.Attribute:
    from jax._src.pallas import hlo_interpreter

    def step(*arguments: jax.Array) -> Sequence[jax.Array]:
        ids, refs = arguments[: len(mapping.grid)], arguments[len(mapping.grid) :]
        discharged, constants, _ = hlo_interpreter.kernel_to_hlo_jaxpr(jaxpr, (), mapping)
        with mapping.trace_env():
            following = core.eval_jaxpr(discharged, constants, *refs)
            corners = [
                x.compute_start_indices_interpret(ids, *refs[mapping.slice_index_ops])
                for x in mapping.block_mappings
            ]
        return [*following, *(jax.numpy.int32(start) for corner in corners for start in corner)]

    return _function(ctx, step, [*[_ID] * len(mapping.grid), *(x.aval for x in jaxpr.invars)])


def _pallas_call(ctx: Any, *operands: Any, **params: Any) -> Any:
    from jax._src.pallas import core as pallas
    from jax._src.pallas import pallas_call

    from xla_lowering.provenance import interpreted_scope

    jaxpr, mapping = params["jaxpr"], params["grid_mapping"]
    name = params.get("name") or jaxpr.debug_info.func_name
    if cause := _obstacle(ctx, params):
        ctx = ctx.replace(name_stack=ctx.name_stack.extend(interpreted_scope(name, cause)))
        params["interpret"] = params["interpret"] or True
        return pallas_call._pallas_call_lowering(ctx, *operands, **params)
    blocks = [x.block_shape for x in mapping.block_mappings]
    config = {
        "name": name,
        "grid": mapping.grid,
        "vmapped": mapping.vmapped_dims,
        "prefetched": mapping.num_index_operands,
        "squeezed": [[isinstance(dim, pallas.Squeezed) for dim in x] for x in blocks],
        "is_aligned": [not any(isinstance(dim, pallas.Element) for dim in x) for x in blocks],
        "aliases": params["input_output_aliases"],
        "ignored": "compiler_params" if params["compiler_params"] else "",
    }
    call = jax.ffi.ffi_lowering(
        _CALL,
        backend_config=json.dumps(config, default=int),
        api_version=1,
        extra_attributes={"called_computations": ir.ArrayAttr.get([_step(ctx, jaxpr, mapping)])},
    )
    return call(ctx, *operands)


def _program_id(ctx: Any, *, axis: int) -> Any:
    return jax.ffi.ffi_lowering(_PROGRAM_ID, backend_config=str(axis), api_version=1)(ctx)


def register_pallas(platform: str) -> None:
    register_by_name("pallas_call", _pallas_call, platform)
    register_by_name("program_id", _program_id, platform)
    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update((_CALL, _PROGRAM_ID))
