"""`Lowered.cost_analysis`, which JAX refuses for any plugin."""

from __future__ import annotations

from typing import Any

from jax._src.interpreters import pxla
from jax._src.lib import _jax

from jax_npu._src.jax_internals.compilation import cpu_client
from jax_npu._src.jax_internals.replacement import Replacement, is_npu


def _is_for_npu(x: Any) -> bool:
    return is_npu(getattr(x, "compile_args", {}).get("backend"))


def _analyse(_: Any, lowered: Any, *args: Any, **kwargs: Any) -> dict[str, float]:
    """It is XLA's count for the module as it was written, which no platform has a part in."""
    return _jax.hlo_module_cost_analysis(cpu_client(1), lowered.hlo().as_hlo_module())


def replacements() -> list[Replacement]:
    return [Replacement(pxla.MeshComputation, "cost_analysis", _is_for_npu, _analyse)]
