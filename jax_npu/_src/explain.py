from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from jax_npu._src.backend import PLATFORM
from jax_npu._src.registration import register_lowerings

if TYPE_CHECKING:
    from xla_lowering.report import Report
    from xla_lowering.target import Chip


def _card(target: str) -> Chip:
    from xla_lowering.target import CHIPS, official_name

    if isinstance(target, str) and (card := CHIPS.get(official_name(target))):
        return card
    names = ", ".join(map(repr, ["Ascend910B", *sorted(CHIPS)]))
    raise ValueError(f"target is {target!r}; it must be {names}, or None for this device")


def explain(fn: Callable[..., Any], *args: Any, target: str | None = None) -> Report:
    """Compiles `fn` for the NPU, without running it, and reports what a card would do.

    `fn` may be jitted already, with static or donated arguments. The arguments may be arrays on
    any device, or `jax.ShapeDtypeStruct`s. The report prints as a summary and a table. It has
    `.kernels`, `.device_kernels`, `.bytes_moved`, `.temp_bytes`, `.peak_bytes`, `.device_seconds`,
    `.host_ops`, `.ai_cpu_ops` and `.collectives`. That of a sharded program is for one of its
    devices. Times are estimates, from a model that was checked against kernel times in public
    profiles of real cards.

    With a `target`, such as "Ascend910B3", "910b4" or "910_9391", the plan is that card's, on any
    machine: unfused, unless JAX_NPU_FUSION is on. The table then ends with each group that the
    vendor's compiler refused. "Ascend910B" stands for the 910B1. Without one, on a card, new fused
    kernels are checked there as in any compile, and the table says which were not kept.
    """
    card = None if target is None else _card(target)
    jax.devices(None if card else PLATFORM)  # A target needs the platform, but no client.
    register_lowerings()
    from jax_npu._src import compiler, jax_internals  # `import jax_npu` must work on any JAX.

    jitted: Any = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(fn)
    with jax_internals.callbacks_without_a_client():
        lowered = jitted.trace(*args).lower(lowering_platforms=(PLATFORM,))
    return compiler.report_on(lowered.compiler_ir("stablehlo"), card)
