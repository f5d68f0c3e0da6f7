"""Scalar arithmetic. An integer is a signed Python int, an i1 is 0 or 1, and a float is NumPy's.

What LLVM leaves undefined gives poison and no fault, since a tile's unused lanes may hold anything.
"""

import operator

import numpy as np

from support.hivm.errors import Unsupported
from support.hivm.memory import POISON
from support.hivm.steps import builds, pure
from support.hivm.syntax import DTYPES

_UNDEFINED = POISON * 0x0001_0001_0001_0001


def _bits(type_name):
    return 1 if type_name == "i1" else 8 * DTYPES[type_name].itemsize


def _wrapper(type_name):
    if type_name == "i1":
        return lambda x: x & 1
    half = 1 << (_bits(type_name) - 1)
    return lambda x: (x + half) % (2 * half) - half


def _reader(type_name, unsigned):
    """Returns a function from a held integer to the number that an op takes it for."""
    if unsigned:
        mask = (1 << _bits(type_name)) - 1
        return lambda x: x & mask
    return operator.neg if type_name == "i1" else operator.pos


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _division(function):
    return lambda a, b: function(a, b) if b else _UNDEFINED


_SIGNLESS = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
}
_SIGNED_OR_UNSIGNED = {
    "div": _division(_quotient),
    "rem": _division(lambda a, b: a - b * _quotient(a, b)),
    "floordiv": _division(operator.floordiv),
    "ceildiv": _division(lambda a, b: -(-a // b)),
    "min": min,
    "max": max,
}
_FLOAT = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "arith.negf": operator.neg,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "math.absf": abs,
    "math.sqrt": np.sqrt,
}
_INTEGER_PREDICATES = ["eq", "ne", "lt", "le", "gt", "ge", "lt", "le", "gt", "ge"]
_FIRST_UNSIGNED_PREDICATE = 6
_FLOAT_PREDICATES = ["eq", "gt", "ge", "lt", "le", "ne"]


@builds("arith.constant")
def _constant(op):
    if op.result_type not in DTYPES:
        raise Unsupported(f"a constant of {op.result_type}")
    text, dtype = op.find(r"value = ([^ }]+)"), DTYPES[op.result_type]
    if dtype.kind == "b":
        value = int(text == "true")
    elif dtype.kind in "iu":
        value = int(text)
    elif text.startswith("0x"):
        value = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)[()]
    else:
        value = dtype.type(float(text))
    return pure(op, lambda: value)


@builds(*(f"arith.{name}" for name in _SIGNLESS))
def _signless(op):
    function, wrap = _SIGNLESS[op.name.removeprefix("arith.")], _wrapper(op.result_type)
    return pure(op, lambda a, b: wrap(function(a, b)))


@builds(*(f"arith.{name}{sign}" for name in _SIGNED_OR_UNSIGNED for sign in ("si", "ui")))
def _signed_or_unsigned(op):
    function = _SIGNED_OR_UNSIGNED[op.name.removeprefix("arith.")[:-2]]
    read, wrap = _reader(op.result_type, op.name.endswith("ui")), _wrapper(op.result_type)
    return pure(op, lambda a, b: wrap(function(read(a), read(b))))


@builds("arith.shli", "arith.shrsi", "arith.shrui")
def _shift(op):
    shift = operator.lshift if op.name == "arith.shli" else operator.rshift
    read, wrap = _reader(op.result_type, op.name.endswith("ui")), _wrapper(op.result_type)
    bits = _bits(op.result_type)
    return pure(op, lambda a, n: wrap(shift(read(a), n) if 0 <= n < bits else _UNDEFINED))


@builds("arith.mulsi_extended", "arith.mului_extended")
def _extended_product(op):
    read, wrap = _reader(op.operand_type, "mului" in op.name), _wrapper(op.operand_type)
    bits = _bits(op.operand_type)

    def step(values, core):
        a, b = (read(values[name]) for name in op.operands)
        values.update(zip(op.results, [wrap(a * b), wrap(a * b >> bits)]))

    return step


@builds("math.absi")
def _integer_magnitude(op):
    wrap = _wrapper(op.result_type)
    return pure(op, lambda x: wrap(abs(x)))


@builds(*_FLOAT)
def _float(op):
    return pure(op, _FLOAT[op.name])


@builds("arith.select")
def _select(op):
    return pure(op, lambda condition, a, b: a if condition else b)


@builds("arith.cmpi")
def _compare_integers(op):
    predicate = int(op.find(r"predicate = (\d+)"))
    compare = getattr(operator, _INTEGER_PREDICATES[predicate])
    read = _reader(op.operand_type, predicate >= _FIRST_UNSIGNED_PREDICATE)
    return pure(op, lambda a, b: int(compare(read(a), read(b))))


@builds("arith.cmpf")
def _compare_floats(op):
    # MLIR numbers them: false, six ordered, `ord`, six unordered, `uno`, true.
    predicate = int(op.find(r"predicate = (\d+)"))
    if_nan = int(predicate > 7)
    if predicate in (0, 7, 14, 15):
        compare = lambda a, b: predicate in (7, 15)
    else:
        compare = getattr(operator, _FLOAT_PREDICATES[predicate % 7 - 1])
    return pure(op, lambda a, b: if_nan if a != a or b != b else int(compare(a, b)))


@builds("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast", "arith.index_castui")
def _resize_integer(op):
    read, wrap = _reader(op.operand_type, op.name.endswith("ui")), _wrapper(op.result_type)
    return pure(op, lambda x: wrap(read(x)))


@builds("arith.sitofp", "arith.uitofp")
def _to_float(op):
    read, dtype = _reader(op.operand_type, op.name == "arith.uitofp"), DTYPES[op.result_type]
    return pure(op, lambda x: np.array(read(x)).astype(dtype)[()])


@builds("arith.fptosi", "arith.fptoui")
def _to_integer(op):
    wrap, bits = _wrapper(op.result_type), _bits(op.result_type)
    low = 0 if op.name == "arith.fptoui" else -(1 << (bits - 1))
    return pure(op, lambda x: wrap(int(x) if low - 1 < float(x) < low + 2**bits else _UNDEFINED))


@builds("arith.extf", "arith.truncf")
def _resize_float(op):
    return pure(op, DTYPES[op.result_type].type)


@builds("arith.bitcast")
def _bitcast(op):
    source, target = DTYPES[op.operand_type], DTYPES[op.result_type]
    return pure(op, lambda x: held(np.array(x, source).view(target)[()]))


def held(element):
    """Returns an element of an array in the form that scalars have here."""
    return int(element) if element.dtype.kind in "biu" else element
