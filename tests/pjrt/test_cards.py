"""What a process with several cards asks of CANN, from its first call to its last."""

from pathlib import Path

import pytest
from support import run_python

PROLOGUE = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import jax, numpy as np, pytest
from support.faults import RUNNING_KERNEL, Failing
from jax_npu._src.driver import configure_simulator
from support.kernel_tally import cann_calls

total = jax.pmap(lambda x: jax.lax.psum(x @ x, "i"), "i")
ones = np.ones((3, 2, 2), "float32")
"""


def run(*lines, **env):
    code = PROLOGUE + "\n".join(lines)
    return run_python(code, JAX_PLATFORMS="npu", JAX_NPU_SIM_DEVICES="3", **env)


def test_communicators_end_before_cann_does():
    result = run("print(total(ones).max())")
    assert (result.stdout, result.stderr) == ("6.0\n", "")


@pytest.mark.parametrize(("most_peers", "by_the_host"), [(0, 3), (1, 2), (8, 0)])
def test_a_copy_goes_by_the_host_where_cards_cannot_be_peers(most_peers, by_the_host):
    result = run(
        f"configure_simulator(most_peers={most_peers})",
        "x = jax.device_put(ones, jax.devices()[0]).block_until_ready()",
        "with cann_calls() as calls:",
        "    for i in 1, 2, 0: x = jax.device_put(x, jax.devices()[i]).block_until_ready()",
        "print(calls['aclrtMemcpy'], np.sum(np.asarray(x)))",
    )
    assert result.stdout == f"{by_the_host} 12.0\n", result.stderr


@pytest.mark.parametrize("setting", ["on", "off"])
def test_determinism_is_asked_of_every_operator_and_collective(setting):
    result = run(
        "with cann_calls() as calls:",
        "    total(ones).block_until_ready()",
        "    with Failing(RUNNING_KERNEL), pytest.raises(Exception, match='injected'):",
        "        total(ones).block_until_ready()",
        "    total(ones[:, :1, :1]).block_until_ready()",  # In new contexts.
        "print(calls['unordered_operator'] > 0, calls['unordered_collective'] > 0)",
        JAX_NPU_DETERMINISTIC=setting,
    )
    assert result.stdout.split() == [str(setting == "off")] * 2, result.stderr


def test_hccl_may_not_be_told_the_opposite():
    result = run("jax.devices()", JAX_NPU_DETERMINISTIC="1", HCCL_DETERMINISTIC="FALSE")
    assert "JAX_NPU_DETERMINISTIC is on, but HCCL_DETERMINISTIC is false" in result.stderr
