"""An executable as HLO, from which JAX reads its layouts and shardings.

JAX asks for it some eight times in every compile, and parses it each time. That would double the
time of a small compile, so it gets an outline unless `as_text` or `hlo_modules` is asking.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from jax._src import stages
from jax._src.lib import _jax, xla_client

from jax_npu._src import protobuf
from jax_npu._src.jax_internals.compilation import Placement, bytecode
from jax_npu._src.jax_internals.divisors import hide_divisors
from jax_npu._src.jax_internals.layouts import Layouts, Order, inverse
from jax_npu._src.jax_internals.partitioner import OF_PARAMETERS, OF_RESULTS
from jax_npu._src.jax_internals.replacement import Replacement

if TYPE_CHECKING:
    from xla_lowering.ir.value import Type

is_for_a_reader = contextvars.ContextVar("is_for_a_reader", default=False)


def _for_a_reader(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    context = contextvars.copy_context()
    context.run(is_for_a_reader.set, True)
    return context.run(method, *args, **kwargs)


def replacements() -> list[Replacement]:
    readers = (stages.Executable, "as_text"), (_jax.LoadedExecutable, "hlo_modules")
    return [Replacement(owner, name, lambda _: True, _for_a_reader) for owner, name in readers]


def _shape(stored: Type, order: Order) -> str:
    if stored.dtype.name == "!stablehlo.token":
        return "token[]"
    order = order or range(len(stored.shape))
    shape = [stored.shape[axis] for axis in inverse(order)]
    return repr(xla_client.Shape.array_shape(stored.dtype.numpy, shape, list(reversed(order))))


def outline(parameters: Sequence[Type], results: Sequence[Type], layouts: Layouts) -> str:
    """The text of a module with one opaque instruction. The types are of the arrays as stored."""
    inputs = map(_shape, parameters, layouts.parameters)
    outputs = ", ".join(map(_shape, results, layouts.results))
    lines = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(inputs)]
    root = f'ROOT r = ({outputs}) custom-call(), custom_call_target="npu"'
    return "\n".join(["HloModule outline", "ENTRY main {", *lines, root, "}"])


def _proto(text: str) -> bytes:
    return xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def _with_config(module: bytes, outline: bytes, placement: Placement) -> bytes:
    """An xla.HloModuleProtoWithConfig that has the outline's layouts."""
    signature = protobuf.field(outline, 4)  # host_program_shape
    config = protobuf.message({1: signature, 4: placement.replicas, 5: placement.partitions})
    return protobuf.message({1: module, 2: config})


def _shardings(partitioned: Any) -> bytes:
    """The fields of an xla.HloModuleProto that say how the whole of each array is divided."""
    stated = partitioned.operation.attributes
    fields = [(14, each) for each in stated[OF_PARAMETERS]] if OF_PARAMETERS in stated else []
    fields += [(12, stated[OF_RESULTS])] if OF_RESULTS in stated else []
    parsed = ((n, xla_client.HloSharding.from_string(x.value).to_proto()) for n, x in fields)
    return b"".join(protobuf.message({n: each.SerializeToString()}) for n, each in parsed)


def brief(outline: str, partitioned: Any | None, placement: Placement) -> bytes:
    """The outline, with the shardings of the MLIR module if there is one."""
    # jaxlib 0.10 reads no layouts from a signature that has a token.
    proto = _proto(outline.replace("token[]", "pred[]"))
    shardings = b"" if partitioned is None else _shardings(partitioned)
    return _with_config(proto + shardings, proto, placement)


def whole(outline: str, module: Any, placement: Placement) -> bytes:
    hide_divisors(module)
    converted = _jax.mlir.mlir_module_to_xla_computation(bytecode(module), return_tuple=True)
    return _with_config(converted.as_serialized_hlo_module_proto(), _proto(outline), placement)
