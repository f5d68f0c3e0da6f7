"""A call's arguments: first parted from their arrays, and later matched with a signature."""

from __future__ import annotations

import dataclasses
import json
import numbers
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_npu._src.custom.signatures import INTEGERS, MEMBERS, Parameter, Signature, spelt

_SEQUENCES = list, tuple


class Tensor(NamedTuple):
    side: str  # "input" or "output".
    number: int

    def __repr__(self) -> str:
        return "an array" if self.side == "input" else "a result"


@dataclasses.dataclass(frozen=True)
class Constant:
    """Equal to another only if it is spelt the same, unlike 0, 0.0, -0.0 and False."""

    value: Any = dataclasses.field(compare=False)
    text: str

    def __repr__(self) -> str:
        return self.text


def _is_list(argument: Any) -> bool:
    return isinstance(argument, _SEQUENCES) and not isinstance(argument, Tensor)


def _members(argument: Any) -> Sequence[Any]:
    return argument if _is_list(argument) else [argument]


def _mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    return tuple(map(function, argument)) if _is_list(argument) else function(argument)


def part(name: str, arguments: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """The arguments with a `Tensor` for each array, which makes them hashable, and the arrays."""
    arrays: list[Any] = []

    def parted(x: Any) -> Tensor | Constant:
        if isinstance(x, jax.Array | np.ndarray):
            arrays.append(x)
            return Tensor("input", len(arrays) - 1)
        if x is None or x is ... or isinstance(x, numbers.Number | np.generic | str | np.dtype):
            return Constant(x, repr(x))
        if isinstance(x, type):
            return parted(np.dtype(x))
        raise TypeError(f"{name} cannot be passed a {type(x).__name__}: {x!r}")

    return tuple(_mapped(parted, each) for each in arguments), arrays


def rejoin(parted: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """The arguments as they were given, less each `...`."""
    given = lambda x: arrays[x.number] if isinstance(x, Tensor) else x.value
    return [each for each in (_mapped(given, x) for x in parted) if each is not ...]


def number_results(results: Sequence[Any]) -> list[Any]:
    count = iter(range(sum(len(_members(each)) for each in results)))
    return [_mapped(lambda _: Tensor("output", next(count)), each) for each in results]


def aliases_of(
    name: str, parted: Sequence[Any], results: Sequence[Any], aliases: Mapping[int, int]
) -> Iterator[tuple[int, int]]:
    """From positions among the arguments and the results to those among their arrays."""
    if len(set(aliases.values())) < len(aliases):
        raise ValueError(f"input_output_aliases gives one result of {name} two arguments")
    for position, result in aliases.items():
        if not (0 <= position < len(parted) and 0 <= result < len(results)):
            raise ValueError(
                f"input_output_aliases has {position}: {result}, "
                f"but {name} has {len(parted)} arguments and {len(results)} results"
            )
        given, wanted = _members(parted[position]), _members(results[result])
        if len(given) != len(wanted) or not all(isinstance(x, Tensor) for x in given):
            raise ValueError(f"argument {position} of {name} cannot be its result {result}")
        yield from ((x.number, y.number) for x, y in zip(given, wanted))


def with_results(name: str, parted: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
    """Each `...` takes the next result, and the rest go last."""
    is_gap = lambda x: isinstance(x, Constant) and x.value is ...
    if (gaps := sum(map(is_gap, parted))) > len(results):
        raise TypeError(f"{name} is given `...` {gaps} times, for {len(results)} new results")
    rest = iter(results)
    return (*[next(rest) if is_gap(x) else x for x in parted], *rest)


def acl_type(dtype: np.dtype) -> int | None:
    from xla_lowering.ir import dtypes

    known = (dtypes.on_card(x) for x in dtypes.BY_NAME.values() if x.numpy == dtype)
    return next((x.acl for x in known), None)


def _integer(value: Any, c_type: str) -> int | None:
    if not isinstance(value, numbers.Integral | np.bool_):
        return None
    limits, value = np.iinfo(c_type.removesuffix("_t")), int(value)
    return (value + 2**63) % 2**64 - 2**63 if limits.min <= value <= limits.max else None


def _scalar(value: Any) -> list[str] | None:
    if not isinstance(value, numbers.Number | np.generic):
        return None
    array = np.asarray(value)
    return None if acl_type(array.dtype) is None else [array.dtype.name, array.tobytes().hex()]


def _converted(c_type: str, argument: Any) -> list[Any] | None:
    """A kind and a value, for xla_lowering/frontend/custom.py. None if it does not fit."""
    if isinstance(argument, Tensor):
        return list(argument) if c_type == "aclTensor*" else None
    if _is_list(argument):
        if c_type not in MEMBERS or not (argument or c_type == "aclIntArray*"):
            return None
        members = [_converted(MEMBERS[c_type], each) for each in argument]
        return None if None in members or ["plain", None] in members else ["list", members]
    value, kind = argument.value, "plain"
    if value is None:
        return [kind, None] if c_type.endswith("*") else None
    if c_type == "aclScalar*":
        kind, value = "scalar", _scalar(value)
    elif c_type in ("float", "double"):
        kind, value = "real", float(value) if isinstance(value, numbers.Real) else None
    elif c_type == "bool":
        value = bool(value) if _integer(value, "int8_t") in (0, 1) else None
    elif c_type == "char*":
        value = value if isinstance(value, str) and "\0" not in value else None
    elif c_type in (*INTEGERS, "aclDataType"):
        number = acl_type(value) if isinstance(value, np.dtype) else value
        value = _integer(number, "int32_t" if c_type == "aclDataType" else c_type)
    else:
        value = None
    return None if value is None else [kind, value]


def _mismatch(name: str, position: int, parameter: Parameter, argument: Any) -> str:
    hint = ""
    if isinstance(argument, Tensor) and argument.side == "output":
        hint = " Mark the place of each result with `...`."
    elif isinstance(argument, Tensor):
        hint = " It must be a Python value, known while tracing."
    elif argument == ():
        hint = " Pass None for no list."
    return f"argument {position} of {name} is `{parameter}`, but it is given {argument!r}.{hint}"


def configuration(
    name: str, signature: Signature, arguments: Sequence[Any], aliased: Container[int]
) -> str:
    """The call, as the compiler reads it. `aliased` has the arrays that may be changed."""
    whole = f"Its parameters are {spelt(signature)}"
    if len(arguments) != len(signature):
        raise TypeError(
            f"{name} takes {len(signature)} arguments with its results, "
            f"but it is given {len(arguments)}. {whole}"
        )
    converted = [_converted(each.type, x) for each, x in zip(signature, arguments)]
    if None in converted:
        # A result in the wrong place is the likeliest cause of the others.
        wrong = [i for i, each in enumerate(converted) if each is None]
        i = next((i for i in wrong if repr(arguments[i]) == "a result"), wrong[0])
        raise TypeError(f"{_mismatch(name, i, signature[i], arguments[i])} {whole}")
    for i, (each, given) in enumerate(zip(signature, arguments)):
        arrays = [x for x in _members(given) if isinstance(x, Tensor) and x.side == "input"]
        if each.is_written and any(x.number not in aliased for x in arrays):
            raise TypeError(
                f"{name} changes its argument {i}, `{each}`, "
                "which must be a result or be listed in input_output_aliases"
            )
    types = [each.type for each in signature]
    return json.dumps({"name": name, "types": types, "arguments": converted})
