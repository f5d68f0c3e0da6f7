"""The user's own kernels: aclnn operators by name, and the handlers of XLA's FFI."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from xla_lowering import program
from xla_lowering.frontend.attributes import parse_dense, parse_type
from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import ANY_HANDLER, custom_calls
from xla_lowering.ir import dtypes
from xla_lowering.ir.value import Type, Value, make_many

_ARRAY, _DICTIONARY, _SCALAR, _STRING = range(1, 5)  # XLA_FFI_AttrType.
# XLA_FFI_DataType is PJRT_Buffer_Type, but for these.
_FFI_TYPES = {"bf16": 16, "complex<f32>": 15, "complex<f64>": 18, "!stablehlo.token": 17}
_FFI_TYPES |= {"f8E5M2": 19, "f8E4M3FN": 20, "f8E4M3B11FNUZ": 23, "f8E5M2FNUZ": 24}
_FFI_TYPES |= {"f8E4M3FNUZ": 25, "f8E4M3": 28, "f8E3M4": 29, "f8E8M0FNU": 33}


def _in_place(op: Op) -> tuple[tuple[int, int], ...]:
    if "output_operand_aliases" not in op:
        return ()
    pairs = []
    for alias in op["output_operand_aliases"]:
        field = op.fields_of(alias)
        pairs.append(((*field("output_tuple_indices"), 0)[0], field("operand_index")[0]))
    return tuple(pairs)


def _step(
    op: Op, name: str, operands: Sequence[Value], types: Sequence[Type], /, **attrs: Any
) -> list[Value]:
    attrs["in_place"] = _in_place(op)
    if not ("has_side_effect" in op and op["has_side_effect"].value):
        return make_many(name, operands, types, **attrs)
    before = op.importer.effects
    *results, op.importer.effects = make_many(
        name, [*operands, before], [*types, before.type], **attrs
    )
    return results


@custom_calls("npu.aclnn")
def operator(op: Op, *operands: Value) -> list[Value]:
    """jax_npu/_src/custom/arguments.py writes its configuration."""
    config = json.loads(op["backend_config"].value)

    def argument(kind: str, value: Any) -> Any:
        match kind:
            case "input":
                return program.Place(False, value, operands[value].type)
            case "output":
                return program.Place(True, value, op.types[value])
            case "list":
                return tuple(argument(*each) for each in value)
            case "scalar":
                dtype = next(x for x in dtypes.BY_NAME.values() if x.numpy.name == value[0])
                return program.Scalar(dtypes.on_card(dtype), bytes.fromhex(value[1]))
            case "real":
                return program.Real.of(value)
        return value

    arguments = tuple(argument(*each) for each in config["arguments"])
    attrs = {"operator": config["name"], "types": tuple(config["types"]), "arguments": arguments}
    return _step(op, "user_call", operands, op.types, **attrs)


def _ffi_type(op: Op, dtype: dtypes.DType) -> int:
    if dtype.kind in "iuf" and dtype.bits < 8:  # XLA packs these, and the NPU does not.
        raise op.unsupported(f"with elements of {dtype.numpy.name}")
    return _FFI_TYPES.get(dtype.name, dtype.pjrt)


def _numbers(attribute: Any) -> tuple[dtypes.DType, np.ndarray] | None:
    if isinstance(attribute, ir.DenseElementsAttr) and (of := parse_type(str(attribute.type))):
        return of.dtype, np.broadcast_to(parse_dense(str(attribute), of), of.shape)
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        dtype = dtypes.BY_NAME[str(attribute.type)]
        return dtype, np.array(attribute.value).astype(dtype.numpy)
    if (text := str(attribute)).startswith("array<"):
        dtype = dtypes.BY_NAME[text.removeprefix("array<").rstrip(">").partition(":")[0]]
        return dtype, np.array(list(attribute), dtype.numpy)
    return None


def _attributes(op: Op, dictionary: Any) -> Iterator[program.Attribute]:
    """In the order of their names, as MLIR keeps them and a handler expects them."""
    for name, value in ((each.name, each.attr) for each in dictionary):
        if isinstance(value, ir.StringAttr):
            yield program.Attribute(name, _STRING, data=value.value_bytes)
        elif isinstance(value, ir.DictAttr):
            yield program.Attribute(name, _DICTIONARY, members=tuple(_attributes(op, value)))
        elif numbers := _numbers(value):
            dtype, array = numbers
            kind = _ARRAY if array.ndim or isinstance(value, ir.DenseElementsAttr) else _SCALAR
            yield program.Attribute(name, kind, _ffi_type(op, dtype), array.size, array.tobytes())
        else:
            raise op.unsupported(f"with the attribute {name} = {value}")


def _orders(op: Op, name: str, types: Sequence[Type]) -> list[list[int]]:
    """The axes of each array, as the handler wants them in memory."""
    if name not in op:
        return [list(range(len(of.shape))) for of in types]
    return [[int(axis) for axis in each][::-1] for each in op[name]]


@custom_calls(ANY_HANDLER)
def handler(op: Op, *operands: Value) -> list[Value]:
    target = op["call_target_name"].value
    config = next((op[x] for x in ("mhlo.backend_config", "backend_config") if x in op), None)
    is_typed = "api_version" in op and op["api_version"].value == 4
    if not isinstance(config, ir.DictAttr) and not is_typed:
        raise op.unsupported(f"to {target!r}")
    given, wanted = [x.type for x in operands], op.types
    ins, outs = _orders(op, "operand_layouts", given), _orders(op, "result_layouts", wanted)
    if any(outs[output] != ins[operand] for output, operand in _in_place(op)):
        raise op.unsupported(f"to {target!r}, whose aliases have two layouts,")
    results = _step(
        op,
        "handler",
        [x.transpose(order) for x, order in zip(operands, ins)],
        [
            Type(dtype, tuple(shape[a] for a in order))
            for (dtype, shape), order in zip(wanted, outs)
        ],
        target=target,
        attributes=tuple(_attributes(op, config if isinstance(config, ir.DictAttr) else ())),
        arrays=tuple(
            tuple((_ffi_type(op, x.dtype), x.shape) for x in xs) for xs in (given, wanted)
        ),
    )
    return [x.transpose(np.argsort(order).tolist()) for x, order in zip(results, outs)]


@custom_calls("control_dep")
def control_dependency(op: Op, *_: Value) -> list[Value]:
    """A request for an order, which the plugin says that it ignores."""
    return []
