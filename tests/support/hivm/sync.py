"""Which core this is, the flags between its pipes, and the signals between a block's cores."""

from support.hivm.core import Core
from support.hivm.errors import Unsupported, require
from support.hivm.steps import builds

VECTOR_CORES = 2  # For each cube.
_SIGNALS = 16
_MOST_PENDING = 15  # A signal's counter has four bits.


@builds(
    "annotation.mark",
    "hivm.hir.pipe_barrier",
    "hivm.hir.set_ffts_base_addr",
    "hivm.hir.set_mask_norm",
)
def _no_effect(op):
    return None


@builds("hivm.hir.get_block_idx", "hivm.hir.get_sub_block_idx")
def _position(op):
    attribute = "sub_block" if "sub" in op.name else "block"

    def step(values, core):
        values[op.results[0]] = getattr(core, attribute)

    return step


def _number(op, pattern):
    """Returns a function that gives an attribute if the op has it, or else its first operand."""
    if (text := op.find(pattern)) is None:
        return lambda values: values[op.operands[0]]
    number = int(text)
    return lambda values: number


@builds("hivm.hir.set_flag", "hivm.hir.wait_flag")
def _flag(op):
    act = Core.set_flag if op.name.endswith("set_flag") else Core.wait_flag
    source = op.find(r"set_pipe = #hivm.pipe<PIPE_(\w+)>")
    target = op.find(r"wait_pipe = #hivm.pipe<PIPE_(\w+)>")
    event = _number(op, r"EVENT_ID(\d+)")
    return lambda values, core: act(core, source, target, event(values))


def _counters(op, towards_cube):
    """Returns a function that names a signal's counters: the cube has one for each vector core."""
    if mode := op.find(r"(INTER_\w+)"):
        raise Unsupported(f"{op.name} in the mode {mode}")
    on_cube = "<CUBE>" in op.text
    number = _number(op, r"static_flag_id = (\d+)")

    def counters(values, core):
        signal = number(values)
        require(0 <= signal < _SIGNALS, f"there is no signal {signal}")
        partners = range(VECTOR_CORES) if on_cube else [core.sub_block]
        return [(towards_cube, partner, signal) for partner in partners]

    return counters


@builds("hivm.hir.sync_block_set")
def _signal(op):
    counters = _counters(op, towards_cube="<CUBE>" not in op.text)

    def step(values, core):
        for counter in counters(values, core):
            core.signals[counter] += 1
            require(core.signals[counter] <= _MOST_PENDING, f"signal {counter[-1]} overflows")
        yield True

    return step


@builds("hivm.hir.sync_block_wait")
def _wait(op):
    counters = _counters(op, towards_cube="<CUBE>" in op.text)

    def step(values, core):
        awaited = counters(values, core)
        while not all(core.signals[counter] for counter in awaited):
            yield False
        core.signals.subtract(awaited)

    return step


def take_turns(cores):
    """Runs a block's generators to their ends. Each yields whether it has sent a signal."""
    while cores:
        turns = [(core, next(core, None)) for core in cores]
        stuck = all(sent is False for _, sent in turns)
        require(not stuck, "the cube and the vector cores wait for each other")
        cores = [core for core, sent in turns if sent is not None]
