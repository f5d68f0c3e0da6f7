"""Sharded programs, against the same program on one CPU device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import io_callback, serialize_executable
from jax.sharding import AxisType, NamedSharding, make_single_device_sharding
from support import assert_same, check, random, run_on, run_python
from support.meshes import mesh_of, spread

import jax_npu

X = random((16, 24)).round(1)  # With ties.
INDEX = random((8,), np.uint8).astype(np.int32) % 16


def uneven(x, on):
    y = on(x[:13, :7], P("x", "y"))
    return y.sum(0), y.max(1), y[::-1, 1:], jnp.pad(y, 2), y.T @ y, y.reshape(7, 13)


def loops(x, on):
    grown = lax.while_loop(lambda y: abs(y).sum() < 5000, lambda y: on(y * 2, P("y", "x")), x)
    return grown, lax.scan(lambda total, row: (total + row, total.max()), x[0], x)


PROGRAMS = {
    "argmin and sort": lambda x, on: (
        *(x.argmin(0), x.argmax(1), x.argmin()),
        *(jnp.sort(x, 0), jnp.argsort(x, 1), lax.top_k(x, 3)),
    ),
    "gather and scatter": lambda x, on: (
        *(x[INDEX], x[INDEX, INDEX], x.at[INDEX].add(1.0), x.at[:, INDEX].max(x[:, :8])),
        lax.dynamic_update_slice(x, x[:3, :5], (x[0].argmax(), x[1].argmin())),
    ),
    "reverse and cumsum": lambda x, on: (
        x[::-1, ::-1],
        jnp.roll(x, 5, 0),
        x.cumsum(0),
        x.cumsum(1),
    ),
    "random": lambda x, on: (
        on(jax.random.bits(jax.random.key(1), x.shape), P("x", "y")),
        x + jax.random.uniform(jax.random.key(2), x.shape),
    ),
    "products": lambda x, on: (
        jax.scipy.special.erf(x @ x.T / 9),
        jax.scipy.signal.convolve2d(x, X[:3, :3], "same"),
    ),
    "special functions": lambda x, on: [
        *(f(x / 9) for f in (lax.acos, lax.asin, lax.atanh, lax.erfc, lax.erf_inv)),
        *(f(abs(x) + 1) for f in (lax.acosh, lax.asinh, lax.cosh, lax.sinh, lax.lgamma)),
    ],
    "linear algebra": lambda x, on: (
        jnp.linalg.solve(x[:, :16].reshape(16, 4, 4) + 9 * np.eye(4), x[:, 16:].reshape(16, 4, 2)),
        jnp.linalg.eigvalsh(x[:, :16].reshape(16, 4, 4)),
        jnp.fft.fft(x[:, :8]),
    ),
    "uneven": uneven,
    "loops": loops,
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.never_sampled
def test_matches_one_device(fusion, name):
    program = PROGRAMS[name]
    expected = run_on(jax.devices("cpu")[0], lambda x: program(x, lambda y, _: y), X)
    for mesh in mesh_of("npu", (2, 2)), mesh_of("npu", (4, 2)):
        on = lambda y, spec, mesh=mesh: lax.with_sharding_constraint(y, NamedSharding(mesh, spec))
        results = jax.jit(lambda x, on=on: program(x, on))(spread(X, mesh, P("x", "y")))
        assert_same(results, expected, tol=1e-5)


def test_results_stay_sharded():
    x = spread(X, mesh_of("npu"), P("x", "y"))
    y, sums = jax.jit(lambda x: (x * 2, x.sum(1)))(x)
    assert y.sharding.is_equivalent_to(x.sharding, 2)
    assert [(s.device, s.data.shape) for s in sums.addressable_shards] == [
        (s.device, (8,)) for s in x.addressable_shards
    ]
    assert jax_npu.explain(lambda x: x * 2, x).collectives == []
    assert jax_npu.explain(lambda x: x.sum(1), x).collectives == [("HcclAllReduce", 32)]


def test_shard_alike_on_one_device():
    reason = "JAX 0.12 has removed it"
    shard_alike = pytest.importorskip("jax.experimental.shard_alike", reason=reason).shard_alike
    check(jax.value_and_grad(lambda x: jnp.multiply(*shard_alike(x, x * 2))[0, 1]), X)


def test_a_batch_of_matrices_stays_sharded():
    matrices = spread(X.reshape(24, 4, 4), mesh_of("npu"), P(("x", "y")))
    for routine in jnp.linalg.inv, jnp.linalg.qr, jnp.linalg.eigh:
        assert jax_npu.explain(routine, matrices).collectives == []


def test_explicit_sharding():
    with jax.set_mesh(mesh_of("npu", axis_types=(AxisType.Explicit,) * 2)):
        x = jax.device_put(X, P("x", "y"))
        y = jnp.einsum("ij,kj->ik", x, jax.reshard(x, P(None, "y")), out_sharding=P("x"))
    assert y.sharding.spec == P("x", None)
    assert_same(y, X @ X.T, tol=1e-5)


def test_a_callback_sees_the_whole_array_once():
    seen, x = [], spread(X, mesh_of("npu"), P("x", "y"))
    record = lambda x: (seen.append(x.shape), -x)[1]
    assert_same(jax.jit(lambda x: io_callback(record, x, x, ordered=True))(x), -X)
    assert seen == [X.shape]


def test_pmap():
    share = jax.pmap(lambda x: x / lax.psum(x, "i"), "i", devices=jax.devices("npu"))
    assert_same(share(X[:8] + 9), (X[:8] + 9) / (X[:8] + 9).sum(0))


def test_donation():
    x = spread(X, mesh_of("npu"), P("x", "y"))
    addresses = [shard.data.unsafe_buffer_pointer() for shard in x.addressable_shards]
    y = jax.jit(lambda x: x - x.mean(), donate_argnums=0)(x)
    assert x.is_deleted()
    assert [shard.data.unsafe_buffer_pointer() for shard in y.addressable_shards] == addresses
    assert_same(y, X - X.mean())


@pytest.mark.parametrize("source", ["device", "pinned_host"])
@pytest.mark.parametrize("target", ["device", "pinned_host"])
def test_device_put_between_cards(source, target):
    first, last = jax.devices("npu")[::7]
    x = jax.device_put(X, make_single_device_sharding(first, memory_kind=source))
    y = jax.device_put(x, make_single_device_sharding(last, memory_kind=target))
    assert (y.devices(), y.sharding.memory_kind) == ({last}, target)
    assert_same(y, X, tol=0)


def test_device_put_between_shardings():
    x = jax.device_put(X, jax.devices("npu")[1])
    for shape, spec in [((2, 2), P("x")), ((2, 2), P("y", "x")), ((8,), P(None, "x")), ((4,), P())]:
        x = spread(x, mesh_of("npu", shape), spec)
        for shard in x.addressable_shards:
            assert_same(shard.data, X[shard.index], tol=0)


def test_slow_cards_without_a_direct_link():
    result = run_python(
        """
        import jax, numpy as np
        from jax_npu._src.driver import configure_simulator
        cards = jax.devices("npu")
        configure_simulator(delay_us=5000)
        for card in cards[1], cards[8]:
            moved = jax.device_put(jax.device_put(np.arange(3), cards[0]) + 1, card)
            jax.device_put(np.zeros(3, int), cards[0]) + 1  # This may reuse the source's memory.
            print(moved * 2, moved.device.id)
        """,
        JAX_NPU_SIM_DEVICES="9",
    )
    assert result.stdout == "[2 4 6] 1\n[2 4 6] 8\n", result.stderr


def test_serialization():
    mesh = mesh_of("npu")
    x = spread(X, mesh, P("x", "y"))
    compiled = jax.jit(lambda x: x.sum(0)).lower(x).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), "npu", list(mesh.devices.flat)
    )
    assert loaded(x).sharding == compiled(x).sharding
    assert "all-reduce" in loaded.as_text()
    assert "all-reduce" in loaded.runtime_executable().hlo_modules()[0].to_string()
    assert_same(loaded(x), X.sum(0), tol=1e-5)


def test_persistent_cache(tmp_path):
    code = """
        import jax, numpy as np
        mesh = jax.sharding.Mesh(jax.devices("npu")[::-1], "x")
        x = jax.device_put(np.arange(8).reshape(4, 2), jax.NamedSharding(mesh, jax.P("x")))
        total, doubled = jax.jit(lambda x: (x.sum(), 2 * x))(x)
        print(total, doubled.sharding.spec[0], doubled.addressable_shards[0].data)
    """
    settings = {
        "JAX_NPU_SIM_DEVICES": "4",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for run in "cold", "warm":
        result = run_python(code, **settings, JAX_NPU_DUMP=str(tmp_path / run))
        assert result.stdout == "28 x [[0 2]]\n", result.stderr
    assert (tmp_path / "cold").exists() and not (tmp_path / "warm").exists()
