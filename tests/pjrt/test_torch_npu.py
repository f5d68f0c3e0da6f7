"""A process that also holds torch_npu. The simulator prints any call that follows aclFinalize."""

from pathlib import Path

import pytest
from support import run_python

SCRIPT = """
import sys
sys.path.insert(0, {tests!r})
import atexit, ctypes, os
import jax, jax.numpy as jnp, numpy as np
from support.faults import RUNNING_KERNEL, Failing, configure_simulator
from support.simulator_abi import Refused

def late():
    try:
        print("late", np.asarray(x + 1))
    except (RuntimeError, ValueError) as error:
        print("late", "finalised" in str(error))

atexit.register(late)
from support import torch_npu_stand_in as torch_npu

if {torch_first}:
    torch_npu.init()
x = jnp.int32(1).block_until_ready()
if not {torch_first}:
    torch_npu.init()

try:
    with Failing(RUNNING_KERNEL):
        (x + 1).block_until_ready()
except RuntimeError:
    print("torch", torch_npu.negate(2))
print("callback", jax.jit(lambda x: jax.pure_callback(torch_npu.negate, x * 1.0, x))(x))
try:
    with Failing(RUNNING_KERNEL):
        torch_npu.negate(2)
except Refused:
    print("jax", x + 2)

configure_simulator(delay_us=2000)
pending = [x + 1 for _ in range(20)]
pending[-1].copy_to_host_async()
# The C library's handlers come last of all. This one is refused, aloud, only if CANN has ended.
ctypes.CDLL(None).__cxa_atexit(torch_npu.acl.aclrtSynchronizeDevice, None, None)
"""


@pytest.mark.parametrize(("torch_first", "late"), [(True, "True"), (False, "2")])
def test_faults_stay_apart_and_exit_is_clean(torch_first, late):
    script = SCRIPT.format(tests=str(Path(__file__).parents[1]), torch_first=torch_first)
    run = run_python(script, JAX_PLATFORMS="npu,cpu")
    assert run.stderr == "simulated CANN: aclrtSynchronizeDevice was called after aclFinalize\n"
    assert run.stdout.splitlines() == ["torch -2.0", "callback -1.0", "jax 3", f"late {late}"]
    assert run.returncode == 0
