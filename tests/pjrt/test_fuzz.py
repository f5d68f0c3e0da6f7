"""Garbled modules, programs and kernels are refused or loaded. Nothing garbled is run."""

import ctypes
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from support import npu
from support.simulator_abi import Acl

from jax_npu._src import compiler, serialization
from xla_lowering.codegen.llvm.machine import compile_object

pytestmark = pytest.mark.usefixtures("on_npu")

X = np.ones((3, 4), np.float32)
KERNEL = """
declare float @sinf(float)
define void @kernel(ptr %p) nounwind {
  %x = load float, ptr %p
  %y = call float @sinf(float %x)
  %z = fmul float %y, 1.5
  store float %z, ptr %p
  ret void
}
"""


def program(x):
    x = jax.lax.while_loop(lambda x: x[0, 0] < 2, lambda x: x + 1, x)
    x = jax.lax.cond(x[0, 0] > 0, jnp.exp, jnp.negative, x)
    return jax.lax.fori_loop(0, 9, lambda _, y: y * y, jnp.concatenate([x @ X.T, x], 1)).sum(0)


def mutants(data, count):
    rng = random.Random(0)
    for _ in range(count):
        at, mutant = rng.randrange(len(data)), bytearray(data)
        word = rng.choice([0, 1, -1, 255, 1 << 31, 1 << 62]).to_bytes(8, "little", signed=True)
        match rng.randrange(4):
            case 0:
                del mutant[at:]
            case 1:
                del mutant[at : at + rng.randint(1, 16)]
            case 2:
                mutant[at] ^= 1 << rng.randrange(8)
            case 3:
                mutant[at : at + 8] = word
        if mutant != data:
            yield bytes(mutant)


def load(data):
    return npu().client.deserialize_executable(data, [npu()])


@pytest.fixture(scope="module")
def sections(fusion):
    executable = jax.jit(program).lower(jax.device_put(X, npu())).compile().runtime_executable()
    data = executable.serialize()
    prefix, magic, rest = data.partition(serialization.MAGIC)  # JAX puts its own header first.
    return prefix, serialization.unpack(magic + rest)


def test_damage_to_a_serialized_executable(sections):
    prefix, parts = sections
    for mutant in mutants(serialization.pack(parts), 300):
        with pytest.raises(JaxRuntimeError, match=r"damaged|not a serialized NPU executable"):
            load(prefix + mutant)


def test_the_program_decoder(sections):
    prefix, parts = sections
    refusals = 0
    for mutant in mutants(parts["program"], 2000):
        try:
            load(prefix + serialization.pack(parts | {"program": mutant}))
        except JaxRuntimeError as error:
            assert "NPU program" in str(error) or "aclrtBinary" in str(error)
            refusals += 1
    assert refusals > 1000
    load(prefix + serialization.pack(parts))


def test_a_truncated_or_foreign_module(sections):
    _, parts = sections
    code = parts["stablehlo"]
    for bad in [*(code[:n] for n in range(0, len(code), 37)), code[::-1], code[:40] + code[:3:-1]]:
        with pytest.raises(ValueError, match="cannot read this StableHLO"):
            compiler.Compiler().compile(bad, parts["options"])


def test_the_kernel_loader():
    npu()
    acl, image, refusals = Acl(), compile_object(KERNEL, optimises=True), 0
    acl.check(acl.aclrtSetDevice(0))
    for mutant in [image, *mutants(image, 5000)]:
        binary = ctypes.c_void_p()
        if acl.aclrtBinaryLoadFromData(mutant, len(mutant), None, ctypes.byref(binary)):
            assert mutant != image and acl.aclGetRecentErrMsg()
            refusals += 1
        else:
            acl.check(acl.aclrtBinaryUnLoad(binary))
    assert refusals > 2000
