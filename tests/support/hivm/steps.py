"""Turns each op into a closure, once.

A step takes the values by name and the core. If it may have to wait for another core, it returns a
generator, which yields while it waits.
"""

from support.hivm.errors import Unsupported

_BUILDERS = {}


def builds(*names):
    """Registers a function from an op to its step."""

    def register(builder):
        _BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


def pure(op, function):
    """Returns the step of an op whose result is a function of its operands."""
    operands, (result,) = op.operands, op.results

    def step(values, core):
        values[result] = function(*[values[name] for name in operands])

    return step


def build_region(region):
    """Returns a generator function from a region's arguments to what its terminator passes on."""
    *body, terminator = region.ops
    for op in body:
        if op.name not in _BUILDERS:
            raise Unsupported(f"the op {op.name}")
    steps = [step for op in body if (step := _BUILDERS[op.name](op))]

    def run(values, core, arguments):
        values.update(zip(region.arguments, arguments, strict=True))
        for step in steps:
            if waiting := step(values, core):
                yield from waiting
        return [values[name] for name in terminator.operands]

    return run
