"""The record of an aclnn operator, and what follows from it: the kernels of a call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xla_lowering.ir.dtypes import DType
from xla_lowering.target.descriptor import Descriptor, Types
from xla_lowering.target.kernel import Engine, Kernel, Start
from xla_lowering.target.trace import NEWEST, Release, Results, Trace

# The kinds of parameter that hold tensors, and the name of each one's type in pjrt/cann/acl.h.
_TENSORS = {"In": "In", "Out": "Out", "InOut": "Out", "Ins": "Ins", "Outs": "Ins", "InOuts": "Ins"}

Inner = Callable[..., Results]
Limits = Iterator[tuple[bool, str]]  # Whether each limit is kept, and what to say if it is not.


@dataclasses.dataclass(frozen=True)
class OperatorSpec:
    name: str
    signature: str
    """The parameters of its first phase, less the last two. A tensor is In, Out or InOut, and a
    list of them is the plural. Any other is its C type: Scalar, Ints, Bools, int64_t, char*..."""
    types: Types
    """Those of its data that it may be given. The library documents and accepts each."""
    inner: str | Inner | None = None
    """The name of its one kernel, if that is not its own. Or a function of a `Trace` and the
    arguments, which adds its kernels and returns a result for each output that is not None. The
    copies that strides force, and the casts to the outputs' types, are added around either."""
    _: dataclasses.KW_ONLY
    ai_core: Types | None = None
    """The types that stay on the AI Cores, if not all. The others go to the slow AI CPU."""
    data: int = 0
    """The position of the argument that has that type."""
    max_rank: int = 8
    limits: Callable[..., Limits] | None = None
    """A function of the arguments, for the limits on their shapes."""
    engine: Engine = Engine.VECTOR
    work: int = 1
    """Roughly, the vector instructions that an element takes."""
    start: Start = Start.PLAIN
    free_view: Callable[[int, Descriptor], bool] | None = None
    """Whether it reads a strided input, at this position, where it lies."""
    takes_strides: bool = True
    """False if some release refuses a strided input, where most operators copy it."""
    repeatable: bool = True
    """False if no executor of it can be kept. Its kernels can rule that out too."""
    since: str | None = None
    """The first release of CANN that has it, if 8.5 does not."""
    computes: str | None = None
    """The function under `jax` that it is, element by element. `check` makes a case of that."""

    @functools.cached_property
    def parameters(self) -> list[str]:
        return self.signature.split()

    @property
    def c_parameters(self) -> list[str]:
        return [_TENSORS.get(kind, kind) for kind in self.parameters]

    def accepts(self, dtype: DType) -> bool:
        return dtype in self.types

    def refusal(self, arguments: Sequence[Any]) -> str | None:
        """Returns why a call is not legal, or None if it is."""
        if not self.accepts(dtype := _tensors(arguments[self.data])[0].dtype):
            return f"{self.name} does not take {dtype.numpy.name}"
        given = (each for kind, each in zip(self.parameters, arguments) if kind in _TENSORS)
        if any(x.rank > self.max_rank for each in given for x in _tensors(each)):
            return f"{self.name} takes at most {self.max_rank} axes"
        broken = (
            why for is_kept, why in (self.limits(*arguments) if self.limits else ()) if not is_kept
        )
        return next((f"{self.name} {why}" for why in broken), None)

    def engine_for(self, dtype: DType) -> Engine:
        return self.engine if self.ai_core is None or dtype in self.ai_core else Engine.AI_CPU

    def reads_free(self, position: int, x: Descriptor) -> bool:
        """Whether `x` can be this argument, an input or an output, without a copy."""
        is_input = self.parameters[position] in ("In", "Ins")
        return x.is_contiguous or bool(is_input and self.free_view and self.free_view(position, x))


OPERATORS: dict[str, OperatorSpec] = {}


def declare(*specs: OperatorSpec) -> None:
    for spec in specs:
        assert spec.name not in OPERATORS, f"{spec.name} has two records"
        OPERATORS[spec.name] = spec


def kernels_of(operator: str, arguments: Sequence[Any], release: Release = NEWEST) -> list[Kernel]:
    """What a card runs for one call.

    The arguments are in the order of the signature. A tensor is a `Descriptor`, or None if it is
    left out. A list is a tuple, and a scalar is a Python number.
    """
    return list(_trace(operator, tuple(arguments), release).kernels)


def is_repeatable(operator: str, arguments: Sequence[Any]) -> bool:
    """Whether the runtime can keep the call's executor, which spares the host its first phase."""
    trace = _trace(operator, tuple(arguments), NEWEST)
    return OPERATORS[operator].repeatable and trace.is_repeatable


def _tensors(argument: Any) -> tuple[Descriptor, ...]:
    return (argument,) if isinstance(argument, Descriptor) else argument or ()


@functools.lru_cache(8192)
def _trace(operator: str, arguments: tuple[Any, ...], release: Release) -> Trace:
    spec = OPERATORS[operator]
    engine = spec.engine_for(_tensors(arguments[spec.data])[0].dtype)
    trace = Trace(engine, spec.work, spec.start, release)
    seen = list(arguments)
    inputs: list[Descriptor] = []
    outputs: list[Descriptor] = []
    for position, (kind, argument) in enumerate(zip(spec.parameters, arguments, strict=True)):
        if kind not in _TENSORS or argument is None:
            continue
        tensors = _tensors(argument)
        if "Out" in kind:
            outputs += tensors
        if "In" in kind:
            ready = [x if spec.reads_free(position, x) else trace.contiguous(x) for x in tensors]
            inputs += ready
        else:
            ready = [x.like() for x in tensors]
        seen[position] = tuple(ready) if kind.endswith("s") else ready[0]
    if not any(out.size for out in outputs):
        trace.kernels.clear()
        return trace
    if callable(spec.inner):
        results = spec.inner(trace, *seen)
    else:
        name = spec.inner or operator.removeprefix("aclnn")
        results = trace.compute(name, inputs, [out.like() for out in outputs])
    for result, out in zip(results, outputs, strict=True):
        trace.deliver(result, out)
    return trace
