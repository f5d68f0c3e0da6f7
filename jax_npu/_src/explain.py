from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax

from jax_npu._src.backend import PLATFORM
from jax_npu._src.registration import register_lowerings

if TYPE_CHECKING:
    from xla_lowering.report import Report
    from xla_lowering.target import Chip


def card_named(target: str) -> Chip:
    from xla_lowering.target import CHIPS, official_name

    if not isinstance(target, str):
        raise ValueError(
            f"target must be the name of a chip, and it is a {type(target).__name__}. If it is an "
            "argument of the function, pass `jax.jit(fn).trace(..., target=...)` in their place"
        )
    if card := CHIPS.get(official_name(target)):
        return card
    names = ", ".join(map(repr, ["Ascend910B", *sorted(CHIPS)]))
    raise ValueError(f"target is {target!r}; it must be one of {names}")


def explain(fn: Any, /, *args: Any, target: str | None = None, **kwargs: Any) -> Report:
    """Compiles `fn(*args, **kwargs)` for the NPU, runs nothing, and reports what a card would do.

    `fn` may be jitted already, with static or donated arguments. The arguments may be arrays on
    any device, or `jax.ShapeDtypeStruct`s, which may be sharded over an `AbstractMesh`. Without
    arguments, `fn` may be what `trace` or `lower` returned.

    The report prints as a page, and docs/planning.md lists its attributes. That of a sharded
    program is for one of its devices. Times are estimates, from a model that was checked against
    public measurements from real cards.

    With a `target`, such as "Ascend910B3", "910b4" or "910_9391", the plan is that card's, on any
    machine. "Ascend910B" stands for the 910B1, which is also the simulator's chip. Without one, on
    a card, new fused kernels are checked there as in any compile, and the notes say which were not
    kept.
    """
    card = None if target is None else card_named(target)
    jax.devices(None if card else PLATFORM)  # A target needs the platform, but no client.
    register_lowerings()
    from jax_npu._src import compiler, jax_internals  # `import jax_npu` must work on any JAX.

    if isinstance(fn, jax.stages.Compiled):
        raise TypeError(
            "explain takes a function, or what `trace` or `lower` returned: not a Compiled"
        )
    if not isinstance(fn, jax.stages.Traced | jax.stages.Lowered):
        jitted: Any = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(fn)
        fn = jitted.trace(*args, **kwargs)
    elif args or kwargs:
        raise TypeError(
            f"a {type(fn).__name__} has its arguments already, so explain takes no more"
        )
    if isinstance(fn, jax.stages.Traced):
        with jax_internals.callbacks_without_a_client(), jax_internals.whole_tracebacks():
            fn = fn.lower(lowering_platforms=(PLATFORM,))
    module, platforms = fn.compiler_ir("stablehlo"), jax_internals.platforms_of(fn)
    if platforms == (PLATFORM,):
        return compiler.report_on(module, card)

    mismatch = f"this was lowered for {' and '.join(platforms)}"
    advice = "Give explain what `trace` returns, and it lowers that for the NPU."
    if platforms[1:] or jax_internals.calls_a_library(module):
        raise ValueError(f"{mismatch}, with calls that only that has. {advice}")
    report = compiler.report_on(module, card)
    report.notes.insert(0, f"{mismatch}, whose rules for a few ops differ. {advice}")
    return report
