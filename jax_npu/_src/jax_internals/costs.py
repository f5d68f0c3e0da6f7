"""`Lowered.cost_analysis`, which JAX refuses for any plugin."""

from __future__ import annotations

import functools
from typing import Any

from jax._src.interpreters import pxla
from jax._src.lib import _jax

from jax_npu._src.jax_internals.compilation import cpu_client


def allow_cost_analysis(platform: str) -> None:
    """It is XLA's count for the module as it was written, which no platform has a part in."""
    analyse = pxla.MeshComputation.cost_analysis

    @functools.wraps(analyse)
    def analyse_any(self: Any) -> dict[str, float]:
        if getattr(self.compile_args["backend"], "platform", None) != platform:
            return analyse(self)
        return _jax.hlo_module_cost_analysis(cpu_client(1), self.hlo().as_hlo_module())

    pxla.MeshComputation.cost_analysis = analyse_any  # type: ignore[method-assign]
