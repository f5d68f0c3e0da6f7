"""Jobs of two processes with two cards each, which talk over loopback."""

import os
import textwrap

import jax
import numpy as np
import pytest
from support.jobs import run_processes

PROLOGUE = """
from jax import P, lax
mesh = jax.sharding.Mesh(jax.devices()[::-1], "x")
rows = jax.NamedSharding(mesh, P("x"))
whole = np.arange(16, dtype=np.float32).reshape(4, 4)
x = jax.make_array_from_callback(whole.shape, rows, whole.__getitem__)
mapped = lambda f: jax.jit(jax.shard_map(f, mesh=mesh, in_specs=P("x"), out_specs=P("x")))
total = jax.jit(lambda x: x.sum())

def outcome(action):
    start = time.monotonic()
    try:
        result = str(action())
    except Exception as error:
        result = str(error)
    print(json.dumps([result, time.monotonic() - start]), flush=True)
"""


def run_job(code, settings=({}, {})):
    cards = {"JAX_NPU_SIM_DEVICES": "2"}
    return run_processes(PROLOGUE + textwrap.dedent(code), [cards | each for each in settings])


def test_devices_and_every_collective():
    code = """
        from jax.experimental.multihost_utils import process_allgather
        local = jax.local_devices()
        print(json.dumps([[d.id, d.process_index, d in local] for d in jax.devices()]))
        results = mapped(lambda x: [
            lax.psum(x, "x"),
            lax.all_gather(x[:, :1], "x", axis=1, tiled=True),
            lax.psum_scatter(x, "x", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "x", 1, 1, tiled=True),
            lax.ppermute(x, "x", [(i, (i + 1) % 4) for i in range(4)]),
            lax.pbroadcast(x, "x", 3),
        ])(x)
        ones = np.ones(4, int)
        results.append(mapped(lambda x: lax.ragged_all_to_all(
            x[0], -x[0], np.arange(4), ones, lax.axis_index("x") * ones, ones, axis_name="x"
        )[None])(x))
        print(json.dumps([process_allgather(y, tiled=True).tolist() for y in results]))
    """
    x = np.arange(16).reshape(4, 4)
    each = lambda row: np.tile(row, (4, 1))
    expected = [each(x.sum(0)), each(x[:, 0]), x.sum(0)[:, None], x.T, np.roll(x, 1, 0), each(x[3])]
    for process, (devices, results) in enumerate(run_job(code)):
        assert devices == [[i, i // 2, i // 2 == process] for i in range(4)]
        assert results == [y.tolist() for y in [*expected, x.T]]


def test_device_put_between_processes():
    code = """
        def over(*ids, kind="device"):
            mesh = jax.sharding.Mesh([jax.devices()[i] for i in ids], "x")
            return jax.NamedSharding(mesh, P("x"), memory_kind=kind)

        def show(y):
            shards = [[s.device.id, s.data.tolist()] for s in y.addressable_shards]
            print(json.dumps([y.sharding.memory_kind, shards]))

        show(jax.device_put(x, over(1, 3, 0, 2)))
        y = jax.make_array_from_callback(whole.shape, over(0, 1), whole.__getitem__, whole.dtype)
        for to in over(3, 2), over(0, 2, kind="pinned_host"), over(2, 1):
            show(y := jax.device_put(y, to))
        one = jax.make_array_from_callback(whole.shape, over(3), whole.__getitem__, whole.dtype)
        show(jax.device_put(one, jax.devices()[0]))
    """
    whole = np.arange(16).reshape(4, 4)
    for process, shown in enumerate(run_job(code)):
        for ids, (kind, shards) in zip(
            [(1, 3, 0, 2), (3, 2), (0, 2), (2, 1), (0,)], shown, strict=True
        ):
            parts = zip(ids, np.split(whole, len(ids)))
            assert shards == [[i, part.tolist()] for i, part in parts if i // 2 == process]
            assert kind == ("pinned_host" if ids == (0, 2) else "device")


def test_training_agrees_with_one_process():
    pytest.importorskip("flax")
    from examples import sharded_transformer, transformer

    sizes = dict(vocabulary=32, length=8, width=32, heads=8, layers=1)
    code = f"""
        from examples.sharded_transformer import STRATEGIES, train, transformer
        model = transformer.Transformer(**{sizes})
        print(json.dumps(train(model, STRATEGIES["fully sharded"], jax.devices(), 8)[1]))
    """
    # Unless neither fused, each process would round the loss in its own way.
    curves = run_job(code, [{"JAX_NPU_FUSION": "on"}, {"JAX_NPU_FUSION": "off"}])
    strategy, cards = sharded_transformer.STRATEGIES["fully sharded"], jax.devices("npu")[:4]
    _, expected = sharded_transformer.train(transformer.Transformer(**sizes), strategy, cards, 8)
    assert curves[0] == curves[1]
    np.testing.assert_allclose(curves, [[expected]] * 2, rtol=1e-5)


@pytest.mark.parametrize("order", ["[::-1]", ""], ids=["with the root", "without the root"])
def test_a_process_dies_in_a_collective(order, tmp_path):
    # A process can be done with a collective before its peer is, so they meet before one dies.
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    code = f"""
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(){order}, "x"), P("x"))
        x = jax.make_array_from_callback(whole.shape, rows, whole.__getitem__)
        outcome(lambda: total(x))
        open("{pipe}", "wr"[me]).close()
        if me == 1:
            from jax_npu._src.driver import configure_simulator
            configure_simulator(delay_us=60_000_000)
            total(x)
            os._exit(0)
        outcome(lambda: total(x))
        outcome(lambda: total(x))
        os._exit(0)
    """
    (before, _), (during, _), (after, _) = run_job(code)[0]
    assert before == "120.0"
    assert "has died" in during
    assert "restart the job" in after


def test_a_process_never_comes_to_a_collective():
    code = """
        outcome(lambda: total(x))
        if me == 0:
            outcome(lambda: total(x))
    """
    _, (message, seconds) = run_job(code, [{"HCCL_EXEC_TIMEOUT": "3"}] * 2)[0]
    assert "HCCL_EXEC_TIMEOUT" in message
    assert seconds >= 3
