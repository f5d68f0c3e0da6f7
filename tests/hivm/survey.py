"""Takes every kernel of the benchmarks, at its full size, through the vendor's compiler.

None may be refused, or get a scalar loop. BISHENGIR_COMPILE may name another release's compiler.

python tests/hivm/survey.py
"""

import argparse
import concurrent.futures
import dataclasses
import os
import sys
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).absolute().parents[2]
sys.path += [str(ROOT), str(ROOT / "tests")]

from support.card_kernels import assert_no_scalar_loop, program  # noqa: E402

import jax_npu  # noqa: E402
from benchmarks import (  # noqa: E402
    fusion,
    kernels,
    language_models,
    linalg,
    models,
    operators,
    plans,
    programs,
)
from xla_lowering import pipeline  # noqa: E402
from xla_lowering.codegen.binary import Binary  # noqa: E402
from xla_lowering.codegen.bisheng.bishengir import Bishengir  # noqa: E402
from xla_lowering.codegen.bisheng.entry import read_entry  # noqa: E402
from xla_lowering.codegen.refusal import Refusal  # noqa: E402
from xla_lowering.codegen.tiles.mlir import source_of  # noqa: E402


def benchmarks():
    """Yields each one's name, and its function with the arguments."""
    for name, build in (plans.EXAMPLES | plans.PATTERNS | models.builds()).items():
        yield name, build()
    for name, (build, _) in (language_models.PROGRAMS | fusion.PROGRAMS).items():
        yield name, build()
    for name, function in kernels.FUNCTIONS.items():
        yield name, function.plan
    solvers = {name: row.build for name, row in linalg.ROWS.items()}
    for name, build in (programs.PROGRAMS | operators.BASIC | operators.COMPOUND | solvers).items():
        workload = build()
        yield name, (workload.fn, *workload.args)


def kernels_of(plan):
    found, compile_module = [], pipeline.compile_module

    def backend(generated):
        found.extend(generated)
        return [Binary(b"", x.tiles.uses_cube, 0) for x in generated]

    def collecting(module, options, observe):
        return compile_module(module, dataclasses.replace(options, backend=backend), observe)

    with mock.patch.object(pipeline, "compile_module", collecting):
        jax_npu.explain(*plan, target=plans.CHIP)
    return found


def complaint(compiler, source, kernel):
    try:
        hivm = compiler.lower(source)
        assert_no_scalar_loop(kernel, source, hivm)
        assert read_entry(source, hivm).workspace <= kernel.workspace, "its workspace is too small"
    except (Refusal, AssertionError) as error:
        return str(error)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only each Nth kernel")
    every, compiler = parser.parse_args().every, Bishengir(program())
    found = {source_of(x.tiles): (name, x) for name, plan in benchmarks() for x in kernels_of(plan)}
    sources = list(found)[::every]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        complaints = list(pool.map(lambda x: complaint(compiler, x, found[x][1]), sources))
    failures = [(*found[x], reason) for x, reason in zip(sources, complaints) if reason]
    for name, kernel, reason in failures:
        print(f"{name}: {kernel}: {reason}")
    print(f"{len(sources) - len(failures)} of {len(sources)} kernels compile")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
