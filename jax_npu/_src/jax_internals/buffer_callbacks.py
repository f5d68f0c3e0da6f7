"""`jax.experimental.buffer_callback`. Its buffers are copies on the host, as NumPy arrays."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
from jax._src import buffer_callback, callback
from jax._src.interpreters import mlir


class _Buffer(np.ndarray):
    @property
    def writeable(self) -> bool:
        return self.flags.writeable


class _Context:
    stage = buffer_callback.ExecutionStage.EXECUTE

    @property
    def stream(self) -> int:
        raise jax.errors.JaxRuntimeError(
            "XLA FFI GPU context is not available: on the NPU, a buffer callback runs on the host"
        )


def _call(results: Any, params: dict[str, Any], *arrays: Any) -> list[np.ndarray]:
    inputs, outputs = list(map(np.asarray, arrays)), [np.zeros(x.shape, x.dtype) for x in results]
    for i, j in params["input_output_aliases"]:
        inputs[i] = outputs[j] = inputs[i].copy()
    buffers = [x.view(_Buffer) for x in inputs]
    for each in buffers:
        each.flags.writeable = False
    args, kwargs = params["in_tree"].unflatten(buffers)
    out = params["out_tree"].unflatten([x.view(_Buffer) for x in outputs])
    if params["callback"](_Context(), out, *args, **kwargs) is not None:
        raise ValueError("buffer_callback callback must not return any values.")
    return outputs


def _lowering(ctx: Any, *operands: Any, has_side_effect: bool, **params: Any) -> Any:
    function = functools.partial(_call, ctx.avals_out, params)
    types = ctx.avals_in, ctx.avals_out
    # JAX can partition only a callback without results. Any other gets whole arrays.
    how: Any = {"has_side_effect": has_side_effect, "returns_token": False}
    how["partitioned"] = not ctx.avals_out
    return callback.emit_python_callback(ctx, function, None, operands, *types, **how)[0]


def register_buffer_callbacks(platform: str) -> None:
    mlir.register_lowering(buffer_callback.buffer_callback_p, _lowering, platform)
