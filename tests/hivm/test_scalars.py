"""The interpreter's scalar ops, at the edges where signs and widths matter."""

import numpy as np
import pytest
from support.hivm import scalars, steps, syntax  # noqa: F401 (`scalars` registers the ops.)

NAN = np.float32("nan")


def evaluate(name, types, operands, predicate):
    source, _, result = types.partition(" to ")
    names = [f"%x{i}" for i in range(len(operands))]
    text = f" <{{predicate = {predicate} : i64}}> : ({source}) -> {result or source}"
    op, values = syntax.Op(f"arith.{name}", ["%y"], names, text), {}
    region = syntax.Region(names, [op, syntax.Op("scf.yield", [], [], "")])
    list(steps.build_region(region)(values, None, operands))
    return values["%y"]


@pytest.mark.parametrize(
    ("name", "types", "operands", "expected"),
    [
        ("addi", "i8", (127, 1), -128),
        ("muli", "i64", (2**62, 6), -(2**63)),
        ("divsi", "i32", (-7, 2), -3),
        ("floordivsi", "i32", (-7, 2), -4),
        ("ceildivsi", "index", (7, 2), 4),
        ("remsi", "i32", (-7, 2), -1),
        ("divui", "i16", (-2, 2), 32767),
        ("remui", "i32", (-1, 10), 5),
        ("maxui", "i32", (-1, 5), -1),
        ("maxsi", "i32", (-1, 5), 5),
        ("shrsi", "i32", (-8, 1), -4),
        ("shrui", "i32", (-8, 28), 15),
        ("shli", "i16", (3, 15), -32768),
        ("extsi", "i1 to i32", (1,), -1),
        ("extui", "i8 to i32", (-1,), 255),
        ("trunci", "i32 to i1", (6,), 0),
        ("uitofp", "i32 to f32", (-1,), 2.0**32),
        ("sitofp", "i32 to f32", (2**24 + 1,), 2.0**24),
        ("fptosi", "f32 to i32", (np.float32(-2.75),), -2),
        ("fptoui", "f32 to i8", (np.float32(255),), -1),
        ("bitcast", "f32 to i32", (np.float32(-2),), -(2**30)),
    ],
)
def test_arithmetic(name, types, operands, expected):
    assert evaluate(name, types, operands, predicate=0) == expected


def test_integer_predicates():
    names = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
    holding = [x for i, x in enumerate(names) if evaluate("cmpi", "i32 to i1", (-1, 1), i)]
    assert holding == ["ne", "slt", "sle", "ugt", "uge"]


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((1.0, 2.0), "olt ole one ord ult ule une true"),
        ((2.0, 2.0), "oeq oge ole ord ueq uge ule true"),
        ((NAN, 2.0), "ueq ugt uge ult ule une uno true"),
    ],
)
def test_float_predicates(operands, expected):
    relations = ["eq", "gt", "ge", "lt", "le", "ne"]
    ordered, unordered = ([prefix + name for name in relations] for prefix in "ou")
    names = ["false", *ordered, "ord", *unordered, "uno", "true"]
    holding = [x for i, x in enumerate(names) if evaluate("cmpf", "f32 to i1", operands, i)]
    assert holding == expected.split()
