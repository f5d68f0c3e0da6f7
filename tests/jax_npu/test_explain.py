import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from support import run_python
from support.meshes import mesh_of

from jax_npu import explain
from xla_lowering.target import CHIPS

CARD = {"target": "Ascend910B"}


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, "float32")


def costliest(report):
    """The cause and the place of each line."""
    table = str(report).split("\n\n")[1].splitlines()[1:]
    return [re.split(r"  +", line.strip())[2:4] for line in table]


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'Ascend910B5'.*'Ascend910B', 'Ascend910B1'.*910B4"):
        explain(jnp.exp, f32(4), target="Ascend910B5")


@pytest.mark.parametrize(
    ("typed", "name"), [("ascend 910b4", "Ascend910B4"), ("910_9391", "Ascend910_9391")]
)
def test_a_target_is_taken_as_typed(typed, name):
    assert name in str(explain(jnp.exp, f32(4), target=typed))


@pytest.mark.parametrize("chip", CHIPS)
def test_every_chip_is_a_target(unfused, chip):
    report = explain(jnp.exp, f32(4), target=chip)
    assert f"one {chip}:" in str(report) and report.available_bytes >> 30 in (29, 60)


def scaled(x, *, fn, times=1):
    return [fn(x) for _ in range(times)][-1] * x


def test_keyword_arguments_reach_the_function(unfused):
    jitted = jax.jit(scaled, static_argnames="fn")
    assert explain(jitted, x=f32(4), fn=jnp.exp, **CARD).kernels == ["aclnnExp", "aclnnMul"]
    with pytest.raises(ValueError, match=r"an argument of the function.*trace"):
        explain(lambda x, target: x - target, f32(4), target=f32(4))


def test_what_is_traced_or_lowered_is_explained(unfused):
    x = f32(1 << 20)
    traced = jax.jit(lambda x, target: x - target, donate_argnums=0).trace(x, target=x)
    reports = [explain(traced.lower(lowering_platforms=(p,)), **CARD) for p in ("npu", "cpu")]
    for report in explain(traced, **CARD), *reports:
        assert (report.kernels, report.peak_bytes >> 20) == (["aclnnSub"], 8)
    assert ["lowered for cpu" in str(report) for report in reports] == [False, True]
    with pytest.raises(TypeError, match="has its arguments already"):
        explain(traced, f32(4))
    with pytest.raises(TypeError, match="not a Compiled"):
        explain(traced.lower().compile())
    lapack = jax.jit(jnp.linalg.cholesky).trace(f32(4, 4)).lower(lowering_platforms=("cpu",))
    with pytest.raises(ValueError, match="lowered for cpu, with calls that only that has"):
        explain(lapack, **CARD)


def test_hidden_copies_count(unfused):
    x = f32(1024, 1024)
    report = explain(lambda a, b: a + b.T, x, x, **CARD)
    assert (report.kernels[-1], report.device_kernels) == ("aclnnAdd", ["Transpose", "Add"])
    assert report.bytes_moved == 5 << 22


def test_a_workspace_is_a_temporary():
    x, kernel = f32(8, 16, 32, 32), f32(16, 16, 3, 3)
    report = explain(lambda x, k: lax.conv(x, k, (1, 1), "SAME"), x, kernel, **CARD)
    assert report.device_kernels == ["TransData", "TransData", "Conv2D", "TransData"]
    assert report.temp_bytes == 4 * (2 * x.size + kernel.size)


def test_the_peak_follows_donation_and_the_fit_the_chip():
    x = f32(5 << 30)
    kept, donated = jax.jit(jnp.exp), jax.jit(jnp.exp, donate_argnums=0)
    assert [explain(f, x, **CARD).peak_bytes >> 20 for f in (kept, donated)] == [40 << 10, 20 << 10]
    assert "fits in 60.6 GiB" in str(explain(kept, x, target="Ascend910B3"))
    assert "does not fit in 29.1 GiB, and lacks 10.9 GiB" in str(
        explain(kept, x, target="Ascend910B4")
    )


def test_the_summary_says_where_the_time_goes(x64):
    def model(x, w, count):
        y = x @ w
        z = jnp.exp(w)
        return y, z, count.astype("float64")

    x = jax.ShapeDtypeStruct((8192, 8192), "bfloat16")
    report, line = explain(model, x, x, f32(), **CARD), model.__code__.co_firstlineno
    causes = enumerate(["arithmetic", "memory", "AI CPU"], line + 1)
    assert costliest(report) == [[why, f"{__file__}:{number}"] for number, why in causes]
    assert re.search(r"the card is the limit\n.*\n  cube +[78]\d% of its peak", str(report))
    assert "Times are estimates" in str(report)
    assert "launches are the limit" in str(explain(jnp.exp, f32(4), **CARD))
    assert costliest(explain(jnp.transpose, x, **CARD))[0][0] == "a copy forced by a stride"


def test_collectives_count_on_every_trip():
    def report_on(layers):
        def model(x):
            layer = lambda _, x: jnp.tanh(x + lax.psum(x, "x"))
            return lax.fori_loop(0, layers, layer, x)

        mesh, rows = mesh_of("npu", (4,)), jax.P("x")
        mapped = jax.shard_map(model, mesh=mesh, in_specs=rows, out_specs=rows)
        return explain(mapped, f32(4, 1 << 20), **CARD)

    few, many = report_on(16), report_on(64)
    assert many.collectives == [("HcclAllReduce", 4 << 20)]
    assert f"collectives: 64 of {256 << 20:,} bytes" in str(many)
    assert many.device_seconds == pytest.approx(4 * few.device_seconds, rel=0.02)
    assert many.peak_bytes > 400 << 20 and costliest(many)[0][0] == "communication"


def test_only_the_costliest_branch_counts(unfused):
    x, which = f32(1 << 20), jax.ShapeDtypeStruct((), "bool")
    twice = lambda x: jnp.exp(jnp.tanh(x))
    report = explain(lambda c, x: lax.cond(c, twice, jnp.abs, x), which, x, **CARD)
    assert {"Abs", "Exp", "Tanh"} <= set(report.device_kernels)
    assert report.bytes_moved >> 22 == 4


def test_an_unknown_chip_is_named_and_has_only_the_library():
    script = """
        import jax, jax_npu
        print(*jax_npu.explain(lambda x: abs(x) * x, jax.ShapeDtypeStruct((9,), "float32")).kernels)
        """
    run = run_python(script, JAX_NPU_SIM_CHIP="Ascend310P3")
    assert "this is an Ascend310P3" in run.stderr
    assert run.stdout.split() == ["aclnnAbs", "aclnnMul"]
