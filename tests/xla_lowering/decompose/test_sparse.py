"""`spsolve`, which is a host step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.sparse.linalg import spsolve
from support import assert_same, check, npu, random, run_on

import jax_npu

pytestmark = pytest.mark.filterwarnings("ignore:spsolve runs on the host")

# The second row is out of order, and has a column twice.
INDICES, INDPTR = np.int32([0, 2, 2, 1, 1, 0, 2]), np.int32([0, 2, 5, 7])


def system(dtype=np.float32):
    data = random(7, dtype) + np.array([4, 0, 0, 2, 2, 0, 4], dtype)
    return data, INDICES, INDPTR, random(3, dtype, seed=1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "bfloat16"])
def test_solution(x64, dtype):
    data, *_, b = operands = system(jnp.dtype(dtype))
    matrix = np.zeros((3, 3), complex)
    np.add.at(matrix, (np.repeat(range(3), np.diff(INDPTR)), INDICES), data.astype(complex))
    x = np.linalg.solve(matrix, b.astype(complex))
    assert_same(run_on(npu(), spsolve, *operands), (x if "c" in dtype else x.real).astype(dtype))


def test_gradient(fusion):
    def loss(data, b):
        return (spsolve(data, np.int32([0, 2, 1, 2, 0, 2]), np.int32([0, 2, 4, 6]), b) ** 2).sum()

    check(jax.grad(loss, (0, 1)), np.float32([4, 1, 3, -1, 2, 5]), random(3))


def test_a_singular_matrix_gives_nan():
    data, *rest = system()
    with pytest.warns(match="singular"):
        assert np.isnan(run_on(npu(), spsolve, data * 0, *rest)).all()


def test_an_index_out_of_range_is_an_error():
    data, indices, indptr, b = system()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)spsolve failed.*must be < 3"):
        run_on(npu(), spsolve, data, indices + 1, indptr, b)


def test_it_is_announced():
    assert jax_npu.explain(spsolve, *system(), target="Ascend910B3").host_ops == ["spsolve"]


def test_it_can_be_stored():
    operands = jax.device_put(system(), npu())
    compiled = jax.jit(spsolve).lower(*operands).compile()
    stored = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*stored, "npu", [npu()])
    exported = jax.export.export(jax.jit(spsolve), platforms=["npu"])(*operands)
    assert_same([loaded(*operands), exported.call(*operands)], [compiled(*operands)] * 2)
