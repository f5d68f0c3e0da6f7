"""What `explain`'s report says, in each of its forms."""

import html.parser
import importlib.util
import itertools
import json
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jax_npu import explain
from xla_lowering.frontend.source import users_line
from xla_lowering.report.sources import origin_of

pytestmark = pytest.mark.usefixtures("unfused")
CARD = {"target": "Ascend910B3"}
MiB = 1 << 20


def array(*shape, dtype="float32", spec=None):
    sharding = (
        None if spec is None else NamedSharding(AbstractMesh((8,), ("x",), (AxisType.Auto,)), spec)
    )
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def line_of(function, offset):
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.MultiHeadDotProductAttention(4, name="mixer")(x)
        return nn.Dense(256)(nn.Dense(16384)(x))


class Model(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.RNN(nn.GRUCell(8))(Block()(Block()(x)))


@pytest.mark.parametrize("spec", [None, P("x")])
def test_a_line_is_the_users_and_has_its_modules_scope(spec):
    x, optimizer = array(32, 128, 256, spec=spec), optax.adam(1e-3)
    weights = jax.eval_shape(Model().init, jax.random.key(0), array(1, 128, 256))

    def step(weights, state, x):
        gradients = jax.grad(lambda w: Model().apply(w, x).sum())(weights)
        return optimizer.update(gradients, state)

    report = explain(step, weights, jax.eval_shape(optimizer.init, weights), x, **CARD)
    places = [(each.line, each.scope) for each in report.lines]
    assert (line_of(Block.__call__, 3), "Model/Block_*/Dense_*") in places
    assert (line_of(Block.__call__, 2), "Model/Block_*/mixer/query") in places
    assert (line_of(step, 2), "") in places
    assert all(line.startswith(__file__) for line, _ in places if line)


def test_the_users_line_is_found_beneath_a_deep_library(tmp_path):
    (path := tmp_path / "site-packages" / "deep.py").parent.mkdir()
    path.write_text("def apply(x, n=30):\n    return apply(x, n - 1) if n else x @ x\n")
    spec = importlib.util.spec_from_file_location("deep", path)
    spec.loader.exec_module(deep := importlib.util.module_from_spec(spec))

    def model(x):
        return deep.apply(x)

    assert [each.line for each in explain(model, array(8, 8), **CARD).lines] == [line_of(model, 1)]


def test_a_program_that_is_installed_is_its_own_user():
    files = "flax/linen.py", "trainer/layers.py", "absl/app.py", "trainer/train.py"
    frames = [(f"/lib/site-packages/{file}", 7) for file in files] + [("<frozen runpy>", 1)]
    assert users_line(frames) == "/lib/site-packages/trainer/layers.py:7"


@pytest.mark.parametrize(
    ("name", "scope", "op"),
    [
        ("jit(f)/transpose(jvp(M))/layers_12/jit(relu)/max", "M/layers_*", "max"),
        ("jit(f)/jvp()/while/body/closed_call/checkpoint/conv2/add", "conv2", "add"),
        ("jit(f)/look at this/transpose", "look at this", "transpose"),
    ],
)
def test_a_scope_has_only_the_users_names(name, scope, op):
    assert origin_of(f"{name} at /a.py:3") == ("/a.py:3", scope, op)


def hidden_and_exposed(x, w, v):
    hidden = lax.with_sharding_constraint(w, array(spec=P()).sharding)
    y = chain(x.reshape(-1, 1024, 1024)).reshape(x.shape) @ hidden
    return lax.with_sharding_constraint(y[:, :512] * v, array(spec=P()).sharding)


def overlapped():
    x, w = (
        array(8, 8192, 8192, dtype="bfloat16", spec=P("x")),
        array(8192, 8192, dtype="bfloat16", spec=P("x")),
    )
    return explain(hidden_and_exposed, x, w, array(dtype="bfloat16"), **CARD)


def test_lines_are_ranked_by_what_lengthens_the_run():
    report = overlapped()
    larger, smaller = report.collectives
    assert larger[1] > smaller[1]
    (waited,) = [each for each in report.lines if each.why == "communication"]
    assert waited.line == line_of(hidden_and_exposed, 3)
    assert sum(each.seconds for each in report.lines) == pytest.approx(report.device_seconds)
    assert report.device_seconds < report._totals.busy_seconds


def test_what_holds_the_memory():
    def model(state, x):
        early = jnp.exp(x[:MiB]).sum()
        kept = jnp.exp(state["weights"][:, None] * x[:16] + early)
        return jnp.tile(x, 2), kept.sum(1) * kept.max()

    state = {"weights": array(4 * MiB)}
    report = explain(model, state, array(8 * MiB), **CARD)
    assert sum(each.nbytes for each in report.holders) == report.peak_bytes
    first, *others = report.holders
    assert first.what.startswith("temporary f32[") and first.nbytes >= 256 * MiB
    assert first.line == line_of(model, 2)
    found = {each.what: (each.nbytes, each.line) for each in others}
    assert found["argument x"] == (32 * MiB, "")
    assert found["argument state['weights']"] == (16 * MiB, "")
    assert found[f"result f32[{16 * MiB}] and 1 more"] == (80 * MiB, line_of(model, 3))
    assert all(each.line != line_of(model, 1) for each in report.holders)


def scanned(x, ws):
    def layer(x, w):
        return lax.cond(x[0, 0] > 0, lambda: jnp.tanh(x @ w) @ w, lambda: x), x.sum(0)

    return lax.scan(layer, x, ws)


def nested(x):
    inner = lambda _, x: lax.fori_loop(0, 3000, lambda _, x: jnp.tanh(x @ x), x)
    return lax.fori_loop(0, 1000, inner, x)


PROGRAMS = {
    "collectives": overlapped,
    "a gradient of a scan": lambda: explain(
        jax.grad(lambda *xs: scanned(*xs)[0].sum(), 1), array(64, 64), array(9, 64, 64), **CARD
    ),
    "three million trips": lambda: explain(nested, array(16, 16), **CARD),
    "no trips": lambda: explain(scanned, array(4, 4), array(0, 4, 4), **CARD),
    "nothing": lambda: explain(lambda: None, **CARD),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_trace_is_the_plan(tmp_path, name):
    (report := PROGRAMS[name]()).write_trace(path := tmp_path / "trace.json")
    events = json.loads(path.read_text())["traceEvents"]
    slices = [each for each in events if each["ph"] == "X"]
    end = max((each["ts"] + each["dur"] for each in slices), default=0)
    assert end == pytest.approx(report.device_seconds * 1e6, abs=0.01) and len(slices) < 100_000
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert ("Collectives" in tracks.values()) == bool(report.collectives)
    for tid in tracks:
        own = [each for each in slices if each["tid"] == tid]
        assert all(a["ts"] + a["dur"] < b["ts"] + 1e-4 for a, b in itertools.pairwise(own))
    in_use = [each["args"]["bytes"] for each in events if each["ph"] == "C"]
    assert bool(in_use) == bool(slices) and max(in_use, default=0) <= report.peak_bytes
    assert sum(each.nbytes for each in report.holders) == report.peak_bytes
    assert ("<svg" in report._repr_html_()) == bool(slices)


class Tags(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("name", ["<img src=x>&amp;", "\"é'模型\\", "a\x1b[2J\nb"])
def test_names_stay_text(tmp_path, name):
    report = explain(lambda x: jax.named_scope(name)(jnp.exp)(x[name]), {name: array(9)}, **CARD)
    assert report.lines[0].scope == name
    shown = name if name.isprintable() else ascii(name)[1:-1]
    assert shown in str(report) and "\x1b" not in str(report) + report.listing()
    page = Tags(report._repr_html_())
    assert page.tags == {"div", "svg", "text", "path", "line", "rect", "pre"}
    assert sum(shown in text for text in page.texts) == 2
    report.write_trace(path := tmp_path / "trace.json")
    events = json.loads(path.read_text())["traceEvents"]
    assert any(name in each["args"].get("source", "") for each in events)


def test_a_long_program_prints_one_page(x64):
    def model(x, sizes):
        for i in range(300):
            with jax.named_scope(f"layer{i}" * 40):
                x = lax.ragged_dot(x, x[None], sizes)  # Each is a note, for its type.
        return lax.while_loop(lambda x: x[0, 0] < 1, jnp.exp, x)

    report = explain(model, array(8, 8, dtype="float64"), array(1, dtype="int32"), **CARD)
    lines = str(report).splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 300 and len(report.notes) == 300
    assert f"A loop whose trips are not known counts once: {line_of(model, 4)}." in lines
    assert report.listing().count("aclnn") >= len(report.kernels) > 300


@pytest.mark.parametrize("target", [{}, CARD])
def test_the_report_says_whether_the_plan_is_fused(request, target):
    report = explain(lambda x: abs(x) * x, array(9), **target)
    assert not report.is_fused and "  fusion  off" in str(report)
    request.getfixturevalue("fused")
    report = explain(lambda x: abs(x) * x, array(9), **target)
    assert report.is_fused and "  fusion  on, with 1 fused kernel\n" in str(report)
    assert report.unchecked_share == 1


def test_the_share_that_nothing_has_checked():
    x = array(2048, 2048)
    shares = [explain(f, x, **CARD).unchecked_share for f in (jnp.exp, jnp.floor)]
    assert shares[0] == 0 and shares[1] > 0.99
    both = explain(lambda x: jnp.exp(jnp.floor(x)), x, **CARD)
    assert re.search(r"\b50% of this", " ".join(str(both).split()))


def chain(x, n=20):
    for _ in range(n):
        x = x @ x
    return x


def caches(x, keys):
    attend = lambda x, k: (jax.nn.dot_product_attention(x, k, k), None)
    return lax.scan(attend, x, keys)[0]


HALF = {"dtype": "bfloat16"}
# The graphs, the calls, and how many of those are prepared anew.
LAUNCHES = {
    "a few": (lambda x: chain(x, 7), [array(8, 8)], (0, 7, 0)),
    "many": (chain, [array(8, 8)], (1, 0, 0)),
    "too slow for a graph": (chain, [array(16384, 16384)], (0, 20, 0)),
    "a counted loop": (
        lambda x: lax.fori_loop(0, 99, lambda _, x: chain(x, 2), x),
        [array(8, 8)],
        (1, 0, 0),
    ),
    "a list that moves": (
        caches,
        [array(2, 1, 4, 64, **HALF), array(3, 2, 64, 4, 64, **HALF)],
        (0, 5, 3),
    ),
}


@pytest.mark.parametrize("name", LAUNCHES)
def test_the_time_to_launch(name):
    fn, arguments, expected = LAUNCHES[name]
    launches = explain(fn, *arguments, **CARD)._totals.launches
    assert (launches.graphs, launches.calls, launches.prepared) == expected
