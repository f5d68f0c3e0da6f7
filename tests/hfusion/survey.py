"""Takes the fusion groups of a training step and of the parity tests through the vendor's tools.

At least 90% of each must reach HIVM, and each that does must match XLA:CPU under the vendor's CPU
reference.

python tests/hfusion/survey.py
"""

import argparse
import concurrent.futures
import ctypes
import functools
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).absolute().parents[2]
sys.path += [str(ROOT), str(ROOT / "tests")]

import jax  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402
import reference  # noqa: E402
from group_on_cpu import run_on_cpu  # noqa: E402
from support.simulator_abi import Acl  # noqa: E402

import jax_npu  # noqa: E402
from examples import training, transformer  # noqa: E402
from jax_npu._src import compiler  # noqa: E402
from jax_npu._src.check.case import compare, random_array  # noqa: E402
from jax_npu._src.settings import settings  # noqa: E402
from xla_lowering.codegen import hfusion  # noqa: E402
from xla_lowering.codegen.hfusion import Bishengir, Refusal, source_of  # noqa: E402
from xla_lowering.target import DEFAULT_CHIP  # noqa: E402

COSTS = hfusion.costs_on(DEFAULT_CHIP)


def training_step(dtype):
    model = transformer.Transformer()
    params = jax.eval_shape(lambda: transformer.initial_params(model))
    params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, dtype), params)
    step = functools.partial(training.step, functools.partial(transformer.loss, model))
    state = jax.eval_shape(training.initial_state, params)
    jax_npu.explain(step, state, next(transformer.batches(model, 1)))


def parity_tests():
    assert pytest.main(["-q", "--no-header", str(ROOT / "tests/parity"), "-k", "on-jitted"]) == 0


def groups_of(work):
    """Has `work` compile as for a card whose compiler refuses everything."""
    groups, lower = {}, compiler._lower
    os.environ["JAX_NPU_FUSION"] = "on"
    settings.cache_clear()

    def refuse(group, costs):
        groups[group] = None
        raise Refusal("it is only being counted")

    as_for_a_card = lambda *args: lower(*args[:2], card=DEFAULT_CHIP)
    with mock.patch.object(compiler, "_lower", as_for_a_card):  # noqa: SIM117
        with mock.patch.object(hfusion, "source_of", refuse):
            work()
    return list(groups)


def one_of_each_form(groups):
    """The largest, of those that differ only in their shapes."""
    form = lambda group: tuple((x.op, x.dtype) for x in group.graph.nodes if x.op != "view")
    groups = sorted(groups, key=lambda group: group.nests[0].domain.size)
    return list({form(group): group for group in groups}.values())


@functools.cache
def routines():
    return reference.vendor_file("lib/meta_op.aiv.c220.bc").read_bytes()


def build(group):
    """The reference's kernel, or why the group does not reach HIVM."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            source = source_of(group, COSTS).text
            hivm = Bishengir(reference.vendor_file("bin/bishengir-compile"), None).run(
                source, Path(folder)
            )
        except Refusal as refusal:
            return refusal
    for routine in re.findall(r"call @(\w+)", hivm):
        if f"_mlir_ciface_{routine}".encode() not in routines():
            return Refusal(f"it calls {routine}, which the vendor's library lacks")
    return reference.kernel_for_the_simulator(source)


def launch(acl, binary, inputs, outputs):
    def new(function, *arguments, first=False):
        handle = ctypes.c_void_p()
        where = ctypes.byref(handle)
        acl.check(function(where, *arguments) if first else function(*arguments, where))
        return handle

    acl.check(acl.aclrtSetDevice(0))
    stream, arrays = new(acl.aclrtCreateStream), [*inputs, *outputs]
    loaded = new(acl.aclrtBinaryLoadFromData, binary, len(binary), None)
    kernel = new(acl.aclrtBinaryGetFunction, loaded, b"kernel")
    pointers = [new(acl.aclrtMalloc, x.nbytes, 0, first=True) for x in arrays]
    for pointer, x in zip(pointers, inputs):
        acl.check(acl.aclrtMemcpy(pointer, x.nbytes, x.ctypes.data, x.nbytes, 1))
    packed = (ctypes.c_void_p * len(pointers))(*pointers)
    how = kernel, 1, stream, None, packed, ctypes.sizeof(packed), None, 0
    acl.check(acl.aclrtLaunchKernelWithHostArgs(*how))
    acl.check(acl.aclrtSynchronizeStream(stream))
    for pointer, x in zip(pointers[len(inputs) :], outputs):
        acl.check(acl.aclrtMemcpy(x.ctypes.data, x.nbytes, pointer, x.nbytes, 2))
    for pointer in pointers:
        acl.check(acl.aclrtFree(pointer))


def difference(acl, group, binary):
    rng = np.random.default_rng(0)
    signed = [random_array(rng, x.shape, x.dtype.numpy) for x in group.graph.parameters]
    # Roots and logarithms need positive floats, and comparisons of indices need small integers.
    tame = [np.asarray(x % 7 if x.dtype.kind in "iu" else abs(x)) for x in signed]
    for inputs in (signed, tame):
        expected = run_on_cpu(group.graph, inputs)
        actual = [np.empty_like(x) for x in expected]
        launch(acl, binary, [inputs[i] for i in source_of(group, COSTS).reads], actual)
        for a, b in zip(actual, expected):
            if failure := compare(a, b).failure:
                return failure
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--every-shape", action="store_true", help="not just one of each form")
    options = parser.parse_args()
    corpora = {
        "parity tests": groups_of(parity_tests),  # First, since they configure JAX's backends.
        "float32 training step": groups_of(lambda: training_step("float32")),
        "bfloat16 training step": groups_of(lambda: training_step("bfloat16")),
    }
    acl, passed = Acl(), True
    for title, groups in corpora.items():
        groups = groups if options.every_shape else one_of_each_form(groups)
        reached = matched = 0
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            for group, built in zip(groups, pool.map(build, groups)):
                failure = built if isinstance(built, Refusal) else difference(acl, group, built)
                reached, matched = reached + isinstance(built, bytes), matched + (not failure)
                if failure:
                    print(f"{group.graph}\n{failure}\n")
        print(f"{title}: {len(groups)} groups, {reached} reach HIVM, {matched} match XLA:CPU")
        passed &= matched == reached >= 0.9 * len(groups) > 0
    sys.exit(not passed)


if __name__ == "__main__":
    main()
