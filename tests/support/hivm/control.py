"""Loops, branches and calls."""

from support.hivm import routines
from support.hivm.errors import Fault, require
from support.hivm.steps import build_region, builds


@builds("scf.for")
def _for(op):
    body = build_region(op.regions[0])

    def step(values, core):
        start, stop, stride, *carried = [values[name] for name in op.operands]
        require(stride > 0, f"a loop has the step {stride}")
        for index in range(start, stop, stride):
            carried = yield from body(values, core, [index, *carried])
        values.update(zip(op.results, carried))

    return step


@builds("scf.while")
def _while(op):
    test, body = map(build_region, op.regions)

    def step(values, core):
        carried = [values[name] for name in op.operands]
        while True:
            proceed, *carried = yield from test(values, core, carried)
            if not proceed:
                break
            carried = yield from body(values, core, carried)
        values.update(zip(op.results, carried))

    return step


@builds("scf.if")
def _if(op):
    then, otherwise = (build_region(region) if region.ops else None for region in op.regions)

    def step(values, core):
        if branch := then if values[op.operands[0]] else otherwise:
            results = yield from branch(values, core, [])
            values.update(zip(op.results, results))

    return step


@builds("func.call")
def _call(op):
    name = op.find(r"callee = @(\w+)")
    routine = routines.find(name)

    def step(values, core):
        core.routine = name
        core.tally.calls[name] += 1
        try:
            routine(core, *[values[operand] for operand in op.operands])
        except Fault as fault:
            raise Fault(f"{name}: {fault}") from None

    return step
