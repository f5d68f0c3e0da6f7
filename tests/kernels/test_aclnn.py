"""`jax_npu.ops.aclnn`, on the simulator's operators and on a custom package."""

import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.errors import JaxRuntimeError
from jax.experimental import serialize_executable
from support import assert_same, check, npu, random, run_on
from support.declarations import CONSTANTS
from support.kernel_tally import cann_calls
from support.manual import ROOT, blocks
from support.meshes import mesh_of, spread

import jax_npu
from jax_npu._src.custom import packages
from jax_npu._src.driver import SIMULATOR
from jax_npu.ops import aclnn

pytestmark = pytest.mark.usefixtures("on_npu")

X, Y = random((4, 6)), random((4, 6), seed=1)
A, B = random(16), random(16, seed=1)
SWAP = "aclTensor* a, aclTensorList* b"


def like(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def neg(x, **options):
    return aclnn("aclnnNeg", x, **options)(x)


def assign(x, y):
    return aclnn("aclnnInplaceCopy", x, input_output_aliases={0: 0})(x, y)


def swap(a, b, name="aclnnSwap", **options):
    a, (b,) = aclnn(name, (a, [b]), input_output_aliases={0: 0, 1: 1}, **options)(a, [b])
    return a, b


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    home = tmp_path_factory.mktemp("opp") / "vendors/ours"
    for folder in "lib", "include":
        (home / "op_api" / folder).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("operators.h"), home / "op_api/include")
    command = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{ROOT}", "-o"]
    command += [home / "op_api/lib/libcust_opapi.so", ROOT / "tests/kernels/operators.cc"]
    subprocess.run([*command, SIMULATOR], check=True)
    return home


@pytest.fixture
def package(built, monkeypatch):
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{built.parent / 'absent'}:{built}:")
    monkeypatch.setattr(packages, "_found", {})


# Each is a function of a way to negate and of a way to assign.
PROGRAMS = {
    "views": lambda neg, _, x, y: (neg(x.T), neg(x[1:]), neg(x[::-1, ::2]), neg(y[0, 0])),
    "broadcast": lambda neg, _, x, y: neg(jnp.broadcast_to(x[0], (3, 6))) + neg(jnp.ones(6)),
    "empty": lambda neg, _, x, y: neg(x[:0]),
    "among kernels": lambda neg, _, x, y: neg(jnp.exp(x) + y) * neg(y.astype(jnp.int32)),
    "scan": lambda neg, _, x, y: lax.scan(lambda c, r: (neg(c) + r, neg(r)), y[0], x),
    "cond": lambda neg, _, x, y: lax.cond(x[0, 0] > 0, neg, lambda y: neg(y * 2), y),
    "target is kept": lambda _, assign, x, y: (assign(x, y), x + 1, x),
    "target is a constant": lambda _, assign, x, y: assign(jnp.ones((4, 6)), y) + jnp.ones((4, 6)),
    "target is a view": lambda _, assign, x, y: (assign(x.T, y.T), assign(x[1], x[2]), x),
    "target twice": lambda _, assign, x, y: (assign(z := x * 2, y), assign(z, -y), z),
    "target is the source": lambda _, assign, x, y: assign(z := x[:, :4] * 2, z.T),
    "target is carried": lambda _, assign, x, y: lax.scan(lambda c, r: (assign(c, r), c), y[0], x),
    "target is invariant": lambda _, assign, x, y: lax.map(lambda r: assign(y[0], r) + y[0], x),
    "target is a slice": lambda _, assign, x, y: (lax.map(lambda r: assign(r, y[0]), x), x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_in_a_program(fusion, name):
    x, y = jax.device_put((X, Y), npu())
    ours = jax.jit(lambda x, y: PROGRAMS[name](neg, assign, x, y))
    plain = lambda x, y: PROGRAMS[name](jnp.negative, lambda _, y: y, x, y)
    expected = run_on(jax.devices("cpu")[0], plain, X, Y)
    for _ in range(3):
        assert_same((ours(x, y), x, y), (expected, X, Y))


def test_the_vendors_kinds_of_arguments():
    assert_same(aclnn("aclnnCat", like(8, 6))([X, Y], 0), np.concatenate([X, Y]))
    assert_same(aclnn("aclnnReduceSum", like(4))(X, [1], False, jnp.float32), X.sum(1))
    assert_same(aclnn("aclnnAdd", like(4, 6))(X, Y, 1.0), X + Y)
    assert_same(aclnn("aclnnNanToNum", like(1))(np.float32([np.nan]), 7, 0, 0), np.float32([7]))


def test_a_donated_target_is_not_copied():
    x = jnp.array(X)
    address = x.unsafe_buffer_pointer()
    assert jax.jit(assign, donate_argnums=0)(x, Y).unsafe_buffer_pointer() == address


def test_the_manuals_example_and_its_derivative(unfused):
    exec(blocks("kernels.md", "python")[0], names := {})
    check(jax.value_and_grad(lambda *a: names["rms_norm"](*a).sum(), (0, 1)), X, Y[0], tol=1e-5)
    assert "aclnnRmsNorm" in str(jax_npu.explain(names["rms_norm"], X, Y[0], target="Ascend910B"))


def test_custom_vjp():
    f = jax.custom_vjp(lambda x: neg(x))
    f.defvjp(lambda x: (neg(x), None), lambda _, g: (neg(g),))
    assert_same(jax.jit(jax.grad(lambda x: (f(x) * Y).sum()))(X), -Y)
    with pytest.raises(ValueError, match="aclnnNeg has no derivative"):
        jax.grad(neg)(1.0)


@pytest.mark.parametrize("method", ["sequential", "broadcast_all"])
def test_vmap(method):
    assert_same(jax.vmap(lambda x: neg(x, vmap_method=method), 1)(X), -X.T)


def test_sharded():
    mesh, spec = mesh_of("npu"), P("x", "y")
    mapped = jax.shard_map(neg, mesh=mesh, in_specs=spec, out_specs=spec)
    for f in mapped, jax.jit(mapped), jax.jit(neg):
        assert_same(f(spread(X, mesh, spec)), -X)
    assert not jax_npu.explain(mapped, spread(X, mesh, spec)).collectives


def test_serialized_and_exported(package):
    f, args = jax.jit(swap), jax.device_put((A, B), npu())
    stored = serialize_executable.serialize(f.lower(*args).compile())
    assert_same(serialize_executable.deserialize_and_load(*stored, "npu", [npu()])(*args), (B, A))
    exported = jax.export.export(f, platforms=["npu"])(*args)
    assert_same(exported.call(*args), (B, A))


def test_exported_for_any_shape():
    shape = like(*jax.export.symbolic_shape("n, 6"))
    assert_same(jax.export.export(jax.jit(neg), platforms=["npu"])(shape).call(X), -X)


def test_an_absent_operator(unfused):
    absent = lambda **options: jax.jit(lambda x: aclnn("aclnnAbsent", x, **options)(x, 2))
    check(absent(reference=lambda x, n: x * n), X)
    with pytest.raises(NotImplementedError, match="aclnnAbsent is neither in the simulator nor"):
        absent()(X)
    with pytest.raises(TypeError, match=r"reference .* gives float32\[6\], for float32\[4, 6\]"):
        absent(reference=lambda x, n: x[0])(X)
    with pytest.raises(NotImplementedError, match="only on the NPU, and not on cpu"):
        run_on(jax.devices("cpu")[0], neg, X)
    declared = absent(signature="const aclTensor* x, int n, aclTensor* out")
    assert "aclnnAbsent" in str(jax_npu.explain(declared, X, target="Ascend910B"))
    with pytest.raises(JaxRuntimeError, match="aclnnAbsent is neither"):
        declared(X)


NUMBERS = np.dtype("float16"), True, -3, -(2**31), 2**63, 0.5, 0.1
SEEN = [CONSTANTS["ACL_FLOAT16"], *NUMBERS[1:]]


def echo(count, *pointers):
    return aclnn("aclnnEcho", like(count, dtype=np.float64))(*pointers, *NUMBERS)


def test_every_kind_of_argument_arrives(package, x64):
    tensors = np.ones((2, 3, 5), np.complex64), [A, X]
    others = np.int8(-7), [1.5, 2], (4, -5), [0.25], [True, False], "ab"
    seen = [16, 47, 2, 15, 16, 4, CONSTANTS["ACL_INT8"], -7, 1.5, 2, 4, -5, 0.25, 1, 0, 97, 98]
    assert echo(24, *tensors, *others).tolist() == seen + SEEN
    assert echo(7, *[None] * 4, [], None, None, None).tolist() == SEEN


def test_graphs_hold_an_operator_that_only_queues(package, unfused, x64):
    def swaps(a, b):
        for _ in range(5):
            a, b = swap(a + 1, b)
        return a, b

    queues, waits = jax.jit(swaps), jax.jit(lambda a, b: (swaps(a, b), echo(7, *[None] * 8)))
    for i in range(4):
        with cann_calls() as calls:
            assert_same(queues(A + i, B), (B + 2, A + i + 3))
    assert calls["aclmdlRIExecuteAsync"] == 1
    for i in range(4):
        assert_same(waits(A + i, B), ((B + 2, A + i + 3), np.float64(SEEN)))


def test_a_package_that_is_installed_in_cann(built, monkeypatch):
    monkeypatch.setattr(packages, "_found", {})
    monkeypatch.setenv("ASCEND_OPP_PATH", str(built.parents[1]))
    assert packages.find("aclnnSwap") is None
    (built.parent / "config.ini").write_text("load_priority=other,ours\n")
    assert packages.find("aclnnSwap").declared_by.endswith("operators.h")


def test_an_operator_without_a_header(package):
    assert_same(swap(A, B, "aclnnHidden", signature=SWAP), (B, A))


MISTAKES = {
    "not the name of an operator": lambda: aclnn("Neg", X),
    "needs results with a shape": lambda: aclnn("aclnnNeg", (4, 6)),
    "takes 2 arguments with its results, but it is given 3": lambda: aclnn("aclnnNeg", X)(X, X),
    "`...` 2 times, for 1 new": lambda: aclnn("aclnnNeg", X)(..., ...),
    "Mark the place of each result": lambda: aclnn("aclnnCat", [X, X])([X]),
    "is `int64_t`, but it is given an array": lambda: aclnn("aclnnCat", X)([X], jnp.int32(0)),
    "is `int64_t`, but it is given 0.5": lambda: aclnn("aclnnCat", X)([X], 0.5),
    "is `int64_t`, but it is given 9223": lambda: aclnn("aclnnCat", X)([X], 2**63),
    "is `aclTensorList.`, but it is given an array": lambda: aclnn("aclnnCat", X)(X, 0),
    "Pass None for no list": lambda: aclnn("aclnnCat", X)([], 0),
    "cannot be passed a dict": lambda: aclnn("aclnnNeg", X)({}),
    "cannot be passed a tensor of int4": lambda: neg(jnp.ones(2, jnp.int4)),
    "needs jax_enable_x64": lambda: aclnn("aclnnNeg", like(4, 6, dtype=np.float64))(X),
    "has 2: 0, but": lambda: aclnn("aclnnNeg", X, input_output_aliases={2: 0})(X),
    "cannot change float32": lambda: aclnn("aclnnNeg", A, input_output_aliases={0: 0})(X),
    "changes its argument 1": lambda: aclnn("aclnnNeg", X)(..., X),
    "argument 1, `aclTensorList. bRef`, which must be": lambda: aclnn(
        "aclnnSwap", A, input_output_aliases={0: 0}
    )(A, [B]),
    "operators.h declares": lambda: swap(A, B, signature="aclTensor* a, aclTensor* b"),
    "pass its `signature`": lambda: swap(A, B, "aclnnHidden"),
    "its parameter `struct Unheard": lambda: aclnn("aclnnOdd", X)(None),
    "(?s)aclnnNegGetWorkspaceSize.*test_aclnn.py": lambda: aclnn("aclnnNeg", A)(X),
    "aclnnNegGetWorkspaceSize": lambda: aclnn("aclnnNeg", A)(None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(package, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        jax.block_until_ready(MISTAKES[message]())
    assert_same(neg(X), -X)
