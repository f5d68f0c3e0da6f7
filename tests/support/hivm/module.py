"""A compiled kernel, and its launch."""

import collections
import re
import subprocess

import numpy as np

from support.hivm import control, scalars, sync, syntax, views  # noqa: F401 (They register ops.)
from support.hivm.core import Core, Tally
from support.hivm.errors import Unsupported
from support.hivm.memory import in_global_memory, poisoned
from support.hivm.steps import build_region

_PRINT = ["--lower-affine", "--mlir-print-op-generic", "--mlir-print-local-scope"]
# Release 1.0.0 leaves it to hivmc to turn ops into calls of the library.
_LOWER = ["--hivm-enable-multi-buffer", "--convert-hivm-to-std"]


def _generic_form(text, opt):
    flags = _PRINT if "llvm.emit_c_interface" in text else _LOWER + _PRINT
    done = subprocess.run([opt, *flags], input=text, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise Unsupported(f"bishengir-opt cannot read the module: {done.stderr:.500}")
    return done.stdout


def _argument_dtypes(function):
    """Returns the element types of the lock, the workspace and the arrays."""
    arguments = function.find(r"function_type = \((.*?)\) ->")
    return [syntax.DTYPES[name] for name in re.findall(r"memref<\?x(\w+)", arguments)]


class Module:
    """`text` is a module.hivm.opt.mlir, and `opt` the bishengir-opt of the release that made it."""

    def __init__(self, text, opt):
        self.workspace = 0  # Bytes, for each block.
        self._cores = []
        for function in syntax.parse(_generic_form(text, opt)):
            (body,) = function.regions
            if "<infer_workspace_shape_function>" in function.text:
                self.workspace = int(body.ops[0].find(r"value = (\d+)"))
            elif "hacc.entry" in function.text:
                self._dtypes = _argument_dtypes(function)
                beside_cube = "part_of_mix" in function.text and "<AIV>" in function.text
                run = build_region(body)
                self._cores += [(run, i) for i in range(sync.VECTOR_CORES if beside_cube else 1)]
        if not self._cores:
            raise Unsupported("a module without an entry")

    @property
    def array_count(self):
        return len(self._dtypes) - 2

    def launch(self, arrays, blocks, workspace=None):
        """Runs every block on contiguous arrays, which change in place, and returns a Tally."""
        if len(arrays) != self.array_count or not all(x.flags.c_contiguous for x in arrays):
            raise ValueError(f"the kernel takes {self.array_count} contiguous arrays")
        if workspace is None:
            workspace = poisoned(self.workspace * blocks)
        lock, tally = np.empty(0, np.uint8), Tally()
        memories = [x.reshape(-1).view(np.uint8) for x in (lock, workspace, *arrays)]
        arguments = [0, *map(in_global_memory, memories, self._dtypes), blocks, 1, 1]
        with np.errstate(all="ignore"):
            for block in range(blocks):
                self._run_block(block, arguments, tally)
        return tally

    def _run_block(self, block, arguments, tally):
        signals = collections.Counter()
        cores, runs = [], []
        for run, sub_block in self._cores:
            cores.append(Core(block, sub_block, signals, tally))
            runs.append(run({}, cores[-1], arguments))
        sync.take_turns(runs)
        for core in cores:
            core.finish()
