"""Writes LLVM's text. Each instruction is written once, in the outermost loop that allows it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xla_lowering.codegen.binary import SYMBOL
from xla_lowering.ir.dtypes import BOOL, F32, F64, I64, DType

_FIRST_ARRAY = 3  # The packed arguments start with the ffts address, the lock and the workspace.
_SIGNED = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor", "<<": "shl"}
_SIGNED |= {"/": "sdiv", "%": "srem", ">>": "ashr", "<": "icmp slt", "<=": "icmp sle"}
_SIGNED |= {"==": "icmp eq", "!=": "icmp ne"}
_UNSIGNED = _SIGNED | {"/": "udiv", "%": "urem", ">>": "lshr", "<": "icmp ult", "<=": "icmp ule"}
_FLOAT = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "<": "fcmp olt", "<=": "fcmp ole"}
_FLOAT |= {"==": "fcmp oeq", "!=": "fcmp une"}
_OPCODES = {"i": _SIGNED, "u": _UNSIGNED, "b": _UNSIGNED, "f": _FLOAT}


def type_name(dtype: DType, lanes: int = 1) -> str:
    """A 16-bit float is held as its bits."""
    element = "float" if dtype is F32 else "double" if dtype is F64 else f"i{dtype.bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclasses.dataclass(eq=False, slots=True)
class Scope:
    """A loop's body, or a branch's. Its lines join its parent's when it closes."""

    depth: int
    lines: list[str] = dataclasses.field(default_factory=list)
    is_open: bool = True


@dataclasses.dataclass(eq=False, slots=True)
class Reg:
    """A vector, or with one lane a scalar that stands for all of them. Operators are LLVM's."""

    builder: Builder
    name: str
    dtype: DType
    lanes: int
    scope: Scope
    constant: Any = None

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    # fmt: off
    def __add__(self, other: Operand) -> Reg: return self.builder.binary("+", self, other)
    def __radd__(self, other: Operand) -> Reg: return self.builder.binary("+", other, self)
    def __sub__(self, other: Operand) -> Reg: return self.builder.binary("-", self, other)
    def __rsub__(self, other: Operand) -> Reg: return self.builder.binary("-", other, self)
    def __mul__(self, other: Operand) -> Reg: return self.builder.binary("*", self, other)
    def __rmul__(self, other: Operand) -> Reg: return self.builder.binary("*", other, self)
    def __truediv__(self, other: Operand) -> Reg: return self.builder.binary("/", self, other)
    def __rtruediv__(self, other: Operand) -> Reg: return self.builder.binary("/", other, self)
    def __mod__(self, other: Operand) -> Reg: return self.builder.binary("%", self, other)
    def __and__(self, other: Operand) -> Reg: return self.builder.binary("&", self, other)
    def __or__(self, other: Operand) -> Reg: return self.builder.binary("|", self, other)
    def __xor__(self, other: Operand) -> Reg: return self.builder.binary("^", self, other)
    def __lshift__(self, other: Operand) -> Reg: return self.builder.binary("<<", self, other)
    def __rshift__(self, other: Operand) -> Reg: return self.builder.binary(">>", self, other)
    def __lt__(self, other: Operand) -> Reg: return self.builder.binary("<", self, other)
    def __le__(self, other: Operand) -> Reg: return self.builder.binary("<=", self, other)
    def __gt__(self, other: Operand) -> Reg: return self.builder.binary("<", other, self)
    def __ge__(self, other: Operand) -> Reg: return self.builder.binary("<=", other, self)
    def eq(self, other: Operand) -> Reg: return self.builder.binary("==", self, other)
    def ne(self, other: Operand) -> Reg: return self.builder.binary("!=", self, other)
    def __invert__(self) -> Reg: return self ^ -1
    def __abs__(self) -> Reg: return call("llvm.fabs", self)
    # fmt: on

    def __neg__(self) -> Reg:
        return (
            self.builder.emit(f"fneg {self}", self.dtype, self) if self.dtype.is_float else 0 - self
        )

    def cast(self, opcode: str, dtype: DType) -> Reg:
        return self.builder.emit(f"{opcode} {self} to {type_name(dtype, self.lanes)}", dtype, self)

    def bitcast(self, dtype: DType) -> Reg:
        return self if dtype is self.dtype else self.cast("bitcast", dtype)

    def resize(self, dtype: DType) -> Reg:
        """From one integer type to another."""
        if self.constant is not None:
            return self.builder.constant(self.constant, dtype)
        if dtype.bits == self.dtype.bits:
            return self.bitcast(dtype)
        wider = "sext" if self.dtype.kind == "i" else "zext"
        return self.cast("trunc" if dtype.bits < self.dtype.bits else wider, dtype)

    def shuffle(self, lanes: Sequence[int]) -> Reg:
        """The vector of these lanes of this one. The lane after its last is zero."""
        if self.lanes == 1:
            return self.splat(len(lanes))
        if len(lanes) == 1:
            text = f"extractelement {self}, i32 {lanes[0]}"
        elif list(lanes) == list(range(self.lanes)):
            return self
        else:
            mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
            zeros = f"{type_name(self.dtype, self.lanes)} zeroinitializer"
            text = f"shufflevector {self}, {zeros}, {mask}"
        return self.builder.emit(text, self.dtype, self, lanes=len(lanes))

    def splat(self, lanes: int) -> Reg:
        if self.lanes == lanes:
            return self
        b, vector = self.builder, type_name(self.dtype, lanes)
        if self.constant is not None:
            return Reg(b, f"splat ({self})", self.dtype, lanes, self.scope, self.constant)
        first = b.emit(
            f"insertelement {vector} poison, {self}, i32 0", self.dtype, self, lanes=lanes
        )
        text = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return b.emit(text, self.dtype, first)


Operand = Reg | int | float


def aligned(*operands: Operand) -> list[Reg]:
    """Numbers take the type of the last Reg, and scalars the lanes of the vectors."""
    regs = [x for x in operands if isinstance(x, Reg)]
    like, lanes = regs[-1], max(x.lanes for x in regs)
    return [
        (x if isinstance(x, Reg) else like.builder.constant(x, like.dtype)).splat(lanes)
        for x in operands
    ]


def select(condition: Reg, on_true: Operand, on_false: Operand) -> Reg:
    c, x, y = aligned(condition, on_true, on_false)
    return c.builder.emit(f"select {c}, {x}, {y}", x.dtype, c, x, y)


def call(function: str, *operands: Operand) -> Reg:
    """An elementwise intrinsic."""
    xs = aligned(*operands)
    text = f"call {type_name(xs[0].dtype, xs[0].lanes)} @{function}({', '.join(map(str, xs))})"
    return xs[0].builder.emit(text, xs[0].dtype, *xs)


def horizontal(combine: str, x: Reg) -> Reg:
    """Combines the lanes, by the suffix of an integer `llvm.vector.reduce`."""
    if x.lanes == 1:
        return x
    text = f"call {type_name(x.dtype)} @llvm.vector.reduce.{combine}({x})"
    return x.builder.emit(text, x.dtype, x, lanes=1)


class Builder:
    def __init__(self) -> None:
        self.scope = self._entry = self.floor = Scope(0)  # Loads are not hoisted out of `floor`.
        self.declarations: dict[str, None] = {}
        self._known: dict[str, Reg] = {}
        self._serials = itertools.count()
        self.block, self.blocks = (Reg(self, f"%{x}", I64, 1, self._entry) for x in ("b", "bs"))

    def text(self, parts: int, uses_cube: bool = False) -> str:
        """simulator/loader/kernel_launch.cc says what the functions beside the kernel are for."""
        head = f"define void @{SYMBOL}(ptr %arguments, i64 %b, i64 %bs) nounwind"
        width = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
        facts = [f"define i64 @{SYMBOL}_parts() nounwind {{ ret i64 {parts} }}"]
        facts += [f"define void @{SYMBOL}_uses_cube() nounwind {{ ret void }}"] * uses_cube
        body = f"{head} {width} {{", *self._entry.lines, "ret void}"
        return "\n".join([*self.declarations, *facts, *body])

    def constant(self, value: Any, dtype: DType) -> Reg:
        if dtype in (F32, F64):
            name = "0x" + struct.pack(">d", dtype.numpy.type(value)).hex()
        else:
            lowest = dtype.lowest if dtype.is_integer else 0
            value = (int(value) - lowest) % (1 << dtype.bits) + lowest
            name = str(value)
        key = f"{dtype} {name}"
        if key not in self._known:
            self._known[key] = Reg(self, name, dtype, 1, self._entry, value)
        return self._known[key]

    def vector(self, integers: Sequence[int], dtype: DType) -> Reg:
        elements = ", ".join(str(self.constant(n, dtype)) for n in integers)
        return Reg(self, f"<{elements}>", dtype, len(integers), self._entry)

    def emit(
        self, text: str, dtype: DType, *operands: Reg, lanes: int = 0, within: Scope | None = None
    ) -> Reg:
        """An instruction with no effect. It has the lanes of its first operand, unless told."""
        key = text + dtype.kind
        if (known := self._known.get(key)) and known.scope.is_open and known.dtype is dtype:
            return known
        scope = within or self._entry
        for x in operands:
            if x.scope.depth > scope.depth:
                scope = x.scope
        reg = Reg(self, f"%v{next(self._serials)}", dtype, lanes or operands[0].lanes, scope)
        scope.lines.append(f"{reg.name} = {text}")
        self._known[key] = reg
        return reg

    def fresh(self, dtype: DType, lanes: int = 1, text: str | None = None) -> Reg:
        """A register of the current scope. Its instruction is neither shared nor hoisted."""
        reg = Reg(self, f"%v{next(self._serials)}", dtype, lanes, self.scope)
        if text:
            self.write(f"{reg.name} = {text}")
        return reg

    def write(self, *lines: str) -> None:
        self.scope.lines += lines

    def argument(self, index: int) -> str:
        """The name of one of the pointers that the kernel is given."""
        name = f"%p{next(self._serials)}"
        self._entry.lines += [
            f"{name}.slot = getelementptr ptr, ptr %arguments, i64 {_FIRST_ARRAY + index}",
            f"{name} = load ptr, ptr {name}.slot",
        ]
        return name

    def stack(self, nbytes: int) -> str:
        """LLVM gives a fixed place only to what is allocated before the first branch."""
        name = f"%p{next(self._serials)}"
        self._entry.lines.insert(0, f"{name} = alloca [{nbytes} x i8], align 64")
        return name

    def binary(self, symbol: str, left: Operand, right: Operand) -> Reg:
        a, b = aligned(left, right)
        opcode = _OPCODES[a.dtype.kind][symbol]
        if opcode == "fdiv" and b.lanes > 1 and not b.constant:
            # LLVM 22 takes the quotient of lanes that it knows to be zero for zero, not NaN.
            b = call("llvm.arithmetic.fence", b)
        return self.emit(f"{opcode} {a}, {b.name}", BOOL if "cmp" in opcode else a.dtype, a, b)

    @contextlib.contextmanager
    def nested(self, is_floor: bool = False) -> Iterator[None]:
        outer, floor = self.scope, self.floor
        self.scope = Scope(outer.depth + 1)
        self.floor = self.scope if is_floor else floor
        yield
        self.scope.is_open = False
        outer.lines += self.scope.lines
        self.scope, self.floor = outer, floor

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """A floor. If an exception ends it, all that was written in it is dropped."""
        before = list(self._entry.lines), dict(self._known)
        try:
            with self.nested(is_floor=True):
                yield
        except Exception:
            self._entry.lines, self._known = before
            self.scope = self.floor = self._entry
            raise

    def loop(
        self,
        start: Operand,
        stop: Operand,
        step: int,
        body: Callable[[Reg, Sequence[Reg]], Sequence[Reg]],
        initial: Sequence[Reg] = (),
    ) -> Sequence[Reg]:
        """Runs `body(i, carries)` for each i of a range that is not empty."""
        first, end = (x if isinstance(x, Reg) else self.constant(x, I64) for x in (start, stop))
        label = f"l{next(self._serials)}"
        with self.nested():
            i, carries = self.fresh(I64), [self.fresh(x.dtype, x.lanes) for x in initial]
            following = [y.splat(x.lanes) for x, y in zip(initial, body(i, carries), strict=True)]
            advanced = i + step
            more = advanced < end
            self.scope.lines[:0] = [
                f"br label %{label}.in\n{label}.in: br label %{label}\n{label}:",
                *(
                    _phi(phi, {f"{label}.in": x, f"{label}.on": y})
                    for phi, x, y in zip([i, *carries], [first, *initial], [advanced, *following])
                ),
            ]
            self.write(f"br label %{label}.on\n{label}.on:")
            self.write(f"br {more}, label %{label}, label %{label}.out\n{label}.out:")
        return [dataclasses.replace(y, scope=self.scope) for y in following]

    def while_loop(
        self, body: Callable[[Sequence[Reg]], Sequence[Reg]], initial: Sequence[Reg]
    ) -> Sequence[Reg]:
        """Runs `carries = body(carries)` for as long as the first of them is true."""
        label = f"l{next(self._serials)}"
        with self.nested(is_floor=True):
            carries = [self.fresh(x.dtype, x.lanes) for x in initial]
            self.write(f"br {carries[0]}, label %{label}.do, label %{label}.out\n{label}.do:")
            following = body(carries)
            self.scope.lines[:0] = [
                f"br label %{label}.in\n{label}.in: br label %{label}\n{label}:",
                *(
                    _phi(phi, {f"{label}.in": x, f"{label}.on": y})
                    for phi, x, y in zip(carries, initial, following, strict=True)
                ),
            ]
            self.write(f"br label %{label}.on\n{label}.on: br label %{label}\n{label}.out:")
        return [dataclasses.replace(x, scope=self.scope) for x in carries]

    def branch(
        self, condition: Reg, on_true: Callable[[], Any], on_false: Callable[[], Any]
    ) -> Any:
        """Runs one of the two. If both return a Reg, this returns that of the one that ran."""
        label, results = f"l{next(self._serials)}", {}
        with self.nested():
            self.write(f"br {condition}, label %{label}.t, label %{label}.f")
            for name, arm in ((f"{label}.t", on_true), (f"{label}.f", on_false)):
                with self.nested(is_floor=True):
                    self.write(f"{name}:")
                    if isinstance(result := arm(), Reg):
                        results[f"{name}.end"] = result
                    self.write(f"br label %{name}.end\n{name}.end: br label %{label}")
            self.write(f"{label}:")
        if not results:
            return None
        like = next(iter(results.values()))
        merged = self.fresh(like.dtype, like.lanes)
        self.write(_phi(merged, results))
        return merged


def _phi(reg: Reg, incoming: dict[str, Reg]) -> str:
    pairs = ", ".join(f"[{x.name}, %{label}]" for label, x in incoming.items())
    return f"{reg.name} = phi {type_name(reg.dtype, reg.lanes)} {pairs}"
