"""Pallas kernels, which run through JAX's interpreter as ordinary ops."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

from jax._src import core

from jax_npu._src.jax_internals.late_rules import register_by_name

_EXTENSIONS = {"mosaic": "TPU", "mosaic_gpu": "Mosaic GPU", "triton": "Triton"}


def _extension_of(module: str) -> str | None:
    found = re.match(r"jax\._src\.pallas\.(\w+)\.", module)
    return _EXTENSIONS.get(found[1]) if found else None


def _foreign_primitives() -> dict[Any, str]:
    """Those that only an extension has. A kernel that uses one has imported it."""
    found: dict[Any, set[str | None]] = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("jax._src.") and name.endswith("primitives"):
            for each in vars(module).values():
                if isinstance(each, core.Primitive):
                    found.setdefault(each, set()).add(_extension_of(name))
    return {each: str(min(owners, key=str)) for each, owners in found.items() if None not in owners}


def _uses(jaxpr: Any, primitives: dict[Any, str]) -> Iterator[tuple[str | None, str]]:
    for variable in jaxpr.invars:
        space = getattr(variable.aval, "memory_space", None)
        space = getattr(space, "memory_space", space)  # That of one core.
        yield _extension_of(type(space).__module__), f"the memory space {space}"
    for equation in jaxpr.eqns:
        yield primitives.get(equation.primitive), f"the primitive {equation.primitive}"
    for inner in core.subjaxprs(jaxpr):
        yield from _uses(inner, primitives)


def _refuse_extensions(params: dict[str, Any]) -> None:
    jaxpr, options = params["jaxpr"], type(params.get("compiler_params"))
    uses = [(_extension_of(options.__module__), options.__name__)]
    uses += [("TPU", "scalar prefetch")] if params["grid_mapping"].num_index_operands else []
    for extension, what in (*uses, *_uses(jaxpr, _foreign_primitives())):
        if extension:
            raise NotImplementedError(
                f"the Pallas kernel {jaxpr.debug_info.func_src_info} uses {what} of the "
                f"{extension} extension. The NPU runs only kernels that use no GPU or TPU extension"
            )


def _interpreted(ctx: Any, *operands: Any, **params: Any) -> Any:
    """Its ops get a scope with the kernel's name, by which the report finds their cost."""
    from jax._src.pallas import pallas_call

    from xla_lowering.provenance import INTERPRETED

    if not params["interpret"]:
        _refuse_extensions(params)
        params["interpret"] = True
    name = params.get("name") or params["jaxpr"].debug_info.func_name
    name = name.replace("[", "(").replace("]", ")")
    ctx = ctx.replace(name_stack=ctx.name_stack.extend(f"{INTERPRETED}[{name}]"))
    return pallas_call._pallas_call_lowering(ctx, *operands, **params)


def register_pallas(platform: str) -> None:
    register_by_name("pallas_call", _interpreted, platform)
