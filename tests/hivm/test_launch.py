"""A card's kernels run through the real runtime, with its packed arguments and workspace."""

import os
import re

import jax
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from support.hivm import stand_in
from support.tiled_kernels import EXP_OF_PRODUCT, SUM

from jax_npu._src.trials import worker
from jax_npu._src.trials.trial import Array
from xla_lowering import program
from xla_lowering.codegen.bisheng.bishengir import Bishengir
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.tiles.language import Builder
from xla_lowering.ir.dtypes import U8
from xla_lowering.ir.graph import Graph, parameter, remake
from xla_lowering.plan.assemble import assemble
from xla_lowering.plan.storage import Plan, Setting
from xla_lowering.target import DEFAULT_CHIP, Engine, Kernel, Target

pytestmark = pytest.mark.usefixtures("on_npu")

BLOCKS = 3
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(BLOCKS, 64)).astype(np.float32)
A = RANDOM.uniform(-0.3, 0.3, (BLOCKS, 32, 48)).astype(np.float16)
B = RANDOM.uniform(-0.3, 0.3, (BLOCKS, 48, 16)).astype(np.float16)
EXPECTED = np.exp(A.astype(np.float32) @ B.astype(np.float32))


@pytest.fixture
def compiler(vendor, monkeypatch, tmp_path):
    stand_in.install(tmp_path)
    stand_in.take_tallies()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return Bishengir.find()


def plan(binary, given, wanted):
    """Returns the Program of a graph that is nothing but one kernel."""
    parameters = tuple(map(parameter, given))
    tiles, work = Builder([], BLOCKS).kernel, Kernel("test", Engine.VECTOR, 0, 0)
    twin = Graph(parameters, (parameter(wanted),))
    (result,) = Generated(tiles, work, twin, workspace=binary.workspace).launch(parameters)
    node = remake(result.operands[0], parameters, binary=binary)
    result = remake(result, (node,))
    planned = Plan(Graph(parameters, (result,)), {}, Setting(Target(DEFAULT_CHIP)))
    return assemble(planned, program.Signature(tuple(given), (wanted,), {})).program


def load(binary, inputs, like, launches=1):
    """Returns a function that launches a kernel. The Program takes each array for its bytes."""
    *given, wanted = [Array(U8.name, (x.nbytes,)) for x in (*inputs, like)]
    whole = plan(binary, [x.type for x in given], wanted.type)
    whole = whole._replace(steps=whole.steps * launches)
    executable = worker._load(whole.encode(), given, [wanted])

    def run():
        (result,) = executable.execute([jax.device_put(x.view(np.uint8).ravel()) for x in inputs])
        return np.asarray(result).view(like.dtype).reshape(like.shape)

    return run


def test_a_vector_kernel(compiler):
    np.testing.assert_array_equal(load(compiler.compile(SUM), [X, X * X], X)(), X + X * X)
    (tally,) = stand_in.take_tallies()
    assert tally.calls["vadd_1d_float"] == BLOCKS and tally.stored == X.nbytes


@pytest.mark.parametrize("launches", [1, 12], ids=["launched", "enough for a graph"])
def test_a_mixed_kernel(compiler, launches):
    run = load(compiler.compile(EXP_OF_PRODUCT), [A, B], EXPECTED, launches)
    for _ in range(4):
        np.testing.assert_allclose(run(), EXPECTED, rtol=1e-5)
        counts = [tally.multiply_adds for tally in stand_in.take_tallies()]
        assert counts == [BLOCKS * 32 * 48 * 16] * launches


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [({"workspace": 0}, "needs a workspace"), ({"uses_cube": False}, "the wrong kind of core")],
)
def test_a_mixed_kernel_that_is_launched_as_a_vector_kernel(compiler, mistake, complaint):
    binary = compiler.compile(EXP_OF_PRODUCT)._replace(**mistake)
    with pytest.raises(JaxRuntimeError, match=complaint):
        load(binary, [A, B], EXPECTED)()


def test_a_fault_reaches_the_test_and_spares_the_next_launch(compiler):
    too_far = re.sub(r"(%in0_size = arith.constant) 64", r"\1 1099511627776", SUM)
    with pytest.raises(JaxRuntimeError, match=r"load_gm_to_ubuf_1d_float: .* out of bounds"):
        load(compiler.compile(too_far), [X, X], X)()
    np.testing.assert_array_equal(load(compiler.compile(SUM), [X, X], X)(), X + X)
