"""With fusion off, idioms become the library's own operators and still give XLA:CPU's results."""

import collections
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from support import assert_same, check, npu, random, run_on
from support.formulas import UNFUSED, launches, with_gradients

from jax_npu import explain

pytestmark = UNFUSED
mean = functools.partial(jnp.mean, axis=-1, keepdims=True)


def by_hand_softmax(x):
    e = jnp.exp(x - lax.stop_gradient(x.max(-1, keepdims=True)))
    return e * (1 / e.sum(-1, keepdims=True))


def gpt_gelu(x):
    return 0.5 * x * (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * jnp.power(x, 3.0))))


def gpt_norm(x, w, b):
    return w * (x - mean(x)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) + b


def two_pass_norm(x, w, b):
    centred = x - mean(x)
    return centred * lax.rsqrt(mean(centred**2) + 1e-5) * w + b


def flax_norm(x, w, b):
    wide = x.astype("float32")
    variance = jnp.maximum(0, mean(wide * wide) - mean(wide) ** 2)
    return ((x - mean(wide)) * (lax.rsqrt(variance + 1e-6) * w) + b).astype(x.dtype)


def llama_norm(x, w):
    wide = x.astype("float32")
    return w * (wide * lax.rsqrt(mean(jnp.square(wide)) + 1e-6)).astype(x.dtype)


# The operator, the function, and how many vectors it takes after x.
IDIOMS = {
    "softmax": ("Softmax", nn.softmax, 0),
    "softmax by hand": ("Softmax", by_hand_softmax, 0),
    "log_softmax": ("LogSoftmax", nn.log_softmax, 0),
    "gelu": ("GeluV2", nn.gelu, 0),
    "gelu with a power": ("GeluV2", gpt_gelu, 0),
    "exact gelu": ("GeluV2", functools.partial(nn.gelu, approximate=False), 0),
    "gelu with erf": ("GeluV2", lambda x: x * (lax.erf(x / math.sqrt(2)) + 1) / 2, 0),
    "silu": ("Silu", nn.silu, 0),
    "standardize": ("LayerNorm", nn.standardize, 0),
    "layer norm with var": ("LayerNorm", gpt_norm, 2),
    "layer norm in two passes": ("LayerNorm", two_pass_norm, 2),
    "layer norm as Flax has it": ("LayerNorm", flax_norm, 2),
    "layer norm with std": ("LayerNorm", lambda x: (x - mean(x)) / x.std(-1, keepdims=True), 0),
    "RMS norm": ("RmsNorm", llama_norm, 1),
    "RMS norm with a power": ("RmsNorm", lambda x: x * (mean(x * x) + 1e-6) ** -0.5, 0),
    "RMS norm with sqrt": ("RmsNorm", lambda x, w: x / jnp.sqrt(mean(x**2) + 1e-6) * w, 1),
}
BACKWARD = {"GeluV2": "GeluBackwardV2", "RmsNorm": "RmsNormGrad"}


def inputs(vectors, shape=(2, 3, 37), dtype="float32"):
    return [random(shape, dtype), *(random(shape[-1:], dtype, i + 1) for i in range(vectors))]


def assert_close_to_float32(fn, *args):
    """XLA:CPU rounds every step to a 16-bit type, so its float32 is the better answer."""
    wide = run_on(jax.devices("cpu")[0], fn, *(x.astype("float32") for x in args))
    expected = jax.tree.map(lambda x: x.astype(args[0].dtype), wide)
    assert_same(run_on(npu(), fn, *args), expected, 3e-2)


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_is_one_launch_and_its_gradient_another(name):
    operator, fn, vectors = IDIOMS[name]
    assert launches(fn, *inputs(vectors, (1, 1, 40), "float16")) == [operator]
    args = [random((1, 5, 37), "bfloat16", 9), *inputs(vectors, (1, 5, 37), "bfloat16")]
    found = [each for each in launches(with_gradients(fn), *args) if each != "Cast"]
    assert sorted(found) == sorted([operator, BACKWARD.get(operator, f"{operator}Backward")])
    assert_close_to_float32(with_gradients(fn), *args)


@pytest.mark.parametrize("name", IDIOMS)
def test_a_gradient_among_others(name):
    operator, fn, vectors = IDIOMS[name]

    def loss(x, *vectors):
        return jnp.sum((x + fn(x, *vectors) ** 2) * jnp.cos(x))

    gradient = jax.grad(loss, range(1 + vectors))
    check(gradient, *inputs(vectors), tol=1e-4)
    if name in ("exact gelu", "gelu with erf") and jax.__version_info__ >= (0, 12):
        pytest.xfail("in float32, JAX 0.12 takes exp(-x^2) apart bit by bit")
    assert BACKWARD.get(operator, f"{operator}Backward") in launches(gradient, *inputs(vectors))


@pytest.mark.parametrize("name", IDIOMS)
def test_nan_and_infinities(name):
    _, fn, vectors = IDIOMS[name]
    x, *rest = inputs(vectors, (9, 6))
    x[0, 1], x[1, 2], x[2, 3], x[3], x[4, :2] = np.nan, np.inf, -np.inf, -np.inf, (np.inf, -np.inf)
    x[5], x[6, :3], x[7, 1:] = np.inf, (-200, 200, -0.0), -np.inf
    check(with_gradients(fn), random(x.shape, seed=9), x, *rest, tol=1e-5)


@pytest.mark.parametrize("axis", [0, 1, (1, 2), None])
@pytest.mark.parametrize("fn", [nn.softmax, nn.log_softmax])
def test_softmax_along_other_axes(fn, axis):
    both, args = with_gradients(functools.partial(fn, axis=axis)), [random((4, 3, 5))] * 2
    assert len(launches(both, *args)) == 2
    check(both, *args, tol=1e-5)


def test_a_norm_along_two_axes():
    def fn(x, w):
        return nn.standardize(x, (1, 2)) * w

    args = random((4, 3, 5), seed=1), random((4, 3, 5)), random((3, 5))
    assert launches(with_gradients(fn), *args) == ["LayerNorm", "LayerNormBackward"]
    check(with_gradients(fn), *args, tol=1e-5)


def test_a_step_of_descent_on_a_norms_own_parameters():
    def twice(x, w, b):
        dw, db = jax.grad(lambda w, b: jnp.sin(two_pass_norm(x, w, b)).sum(), (0, 1))(w, b)
        return jax.grad(lambda x: jnp.sin(two_pass_norm(x, w - dw / 8, b - db / 8)).sum())(x)

    check(twice, *inputs(2), tol=1e-4)


@pytest.mark.parametrize("name", ["softmax", "gelu", "layer norm as Flax has it", "RMS norm"])
def test_second_derivatives(name):
    _, fn, vectors = IDIOMS[name]
    check(jax.hessian(lambda *xs: jnp.sin(fn(*xs)).sum()), *inputs(vectors, (2, 5)), tol=1e-4)


@pytest.mark.parametrize("name", IDIOMS)
def test_a_release_without_the_operator_decomposes_the_formula(without, name):
    operator, fn, vectors = IDIOMS[name]
    without(operator, BACKWARD.get(operator, f"{operator}Backward"))
    both, args = with_gradients(fn), [random((2, 3, 37), seed=9), *inputs(vectors)]
    assert operator not in launches(both, *args)
    assert f"lacks aclnn{operator}" in str(explain(both, *args))
    check(both, *args, tol=1e-5)


def other_rows(x):
    e = jnp.exp(x - x.max(1))
    return e / e.sum(1, keepdims=True)


LOOKALIKES = {
    "softmax without a shift": lambda x: jnp.exp(x * 99) / jnp.exp(x * 99).sum(1, keepdims=True),
    "the maxima of other rows": other_rows,
    "the means of other rows": lambda x: (x - x.mean(1)) / x.std(1, keepdims=True),
    "an unbiased variance": lambda x: (x - mean(x)) / x.std(1, keepdims=True, ddof=1),
    "epsilon outside the root": lambda x: (x - mean(x)) / (x.std(1, keepdims=True) + 0.1),
    "a negative epsilon": lambda x: x * lax.rsqrt(mean(x * x) - 0.1),
    "a variance without centring": lambda x: x / x.std(1, keepdims=True),
    "a norm of columns": lambda x: nn.standardize(x, 0),
    "another cubic": lambda x: 0.5 * x * (1 + jnp.tanh(0.7978846 * (x + 0.0447 * x**3))),
    "another slope": lambda x: x * nn.sigmoid(1.702 * x),
    "another gate": lambda x: x.T * nn.sigmoid(x),
}


@pytest.mark.parametrize("fn", LOOKALIKES.values(), ids=LOOKALIKES)
def test_lookalikes_are_left_alone(fn):
    x = random((6, 6))
    assert not {"Softmax", "LayerNorm", "RmsNorm", "GeluV2", "Silu"} & set(launches(fn, x))
    check(with_gradients(fn), x.T, x, tol=2e-5)


def shared_product(x, w, b):
    return x @ w + b, x @ w


def pool(x, initial, combine):
    return lax.reduce_window(x, initial, combine, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


# The function, the shapes of its arguments, and its launches.
SMALL = {
    "bias": (lambda x, w, b: x @ w + b, [(2, 3, 4), (4, 5), (5,)], "Addmm"),
    "bias of a vector": (lambda x, w, b: b + w @ x, [(4,), (5, 4), (5,)], "Addmm"),
    "bias of heads": (
        lambda x, w, b: jnp.einsum("td,dhk->thk", x, w) + b,
        [(3, 4), (4, 2, 5), (2, 5)],
        "Addmm",
    ),
    "two products": (lambda x, w, y: x @ w + y @ w, [(3, 4), (4, 5), (3, 4)], "Mm Addmm"),
    "a shared product": (shared_product, [(3, 4), (4, 5), (5,)], "Mm Add"),
    "a bias of rows": (lambda x, w, b: x @ w + b, [(5, 4), (4, 5), (5, 1)], "Mm Add"),
    "multiply and add": (lambda a, b, c: a * b + c, [(3, 4), (4,), (3, 1)], "Addcmul"),
    "a scaled quotient": (lambda a, b, c: c - 0.1 * (a / b), [(3, 4)] * 3, "Addcdiv"),
    "average pooling": (lambda x: pool(x, 0.0, lax.add), [(2, 4, 4, 3)], "ReduceSum"),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_idioms(name):
    fn, shapes, expected = SMALL[name]
    args = [random(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert launches(fn, *args) == expected.split()
    check(fn, *args)


def test_max_pooling_and_its_gradient():
    both = with_gradients(lambda x: pool(x, -np.inf, lax.max))
    args = random((2, 2, 2, 3)), random((2, 4, 4, 3))
    assert {"MaxPool3dWithArgmax", "MaxPool3dWithArgmaxBackward"} <= set(launches(both, *args))
    check(both, *args)


@pytest.mark.parametrize("rows, count, width", [(50, 7, 5), (5, 3000, 64), (4000, 3000, 64)])
def test_the_gradient_of_an_embedding(rows, count, width):
    def gradient(cotangent, table, tokens):
        return jax.vjp(lambda table: jnp.take(table, tokens, 0), table)[1](cotangent)

    tokens = random((count,), "int32") % (3 * rows) - rows  # A third are out of range.
    args = random((count, width)), random((rows, width)), tokens
    found = launches(gradient, *args)
    assert "EmbeddingDenseBackward" in found and "IndexAdd" not in found
    check(gradient, *args, tol=1e-4)


@pytest.mark.parametrize("count", [1, 13, 31])
def test_a_rotation(count):
    def rotate(x):
        return x << count | x >> 32 - count

    x = random((100,), "uint32")
    division = ["BitwiseAndTensor", "FloorDivide"]
    low_bits = {
        1: ["LtTensor", "SWhere"],
        13: [*division, "BitwiseAndTensor"],
        31: [*division, *division, "Add", "BitwiseAndTensor"],
    }
    assert launches(rotate, x) == [*low_bits[count], "Addcmul"]
    check(rotate, x)


INTERIORS = {
    "a stencil": lambda u: u.at[1:-1, 1:-1].set(u[2:, 1:-1] + u[1:-1, :-2]),
    "a part of the array itself": lambda u: u.at[1:, 1:].set(u[:-1, :-1]),
    "an array that is still needed": lambda u: u.at[:-1, 2:].set(7.0) - u,
}


@pytest.mark.parametrize("step", INTERIORS.values(), ids=INTERIORS)
def test_an_interior_is_updated_in_place(step):
    u = random((9, 12))
    assert "Cat" not in launches(step, u)
    check(lambda u: (step(u), lax.fori_loop(0, 3, lambda _, u: step(u), u)), u)


def test_threefry_stays_on_the_fast_cores_in_32_bits():
    def bits(seed):
        return jax.random.bits(jax.random.wrap_key_data(seed), (30, 7))

    report = explain(bits, np.uint32([1, 2]))
    assert len(report.kernels) <= 156 and not report.ai_cpu_ops and "64[" not in report.listing()
    check(bits, np.uint32([1, 2]))


def gpt2_layer(p, x, heads=4):
    batch, length, width = x.shape
    qkv = gpt_norm(x, *p["ln1"]) @ p["qkv"][0] + p["qkv"][1]
    q, k, v = (y.reshape(batch, length, heads, -1) for y in jnp.split(qkv, 3, -1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(width // heads)
    weights = nn.softmax(jnp.where(jnp.tril(jnp.ones((length, length), bool)), scores, -1e4))
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
    x = x + (mixed @ p["out"][0] + p["out"][1])
    hidden = nn.gelu(gpt_norm(x, *p["ln2"]) @ p["up"][0] + p["up"][1])
    return x + (hidden @ p["down"][0] + p["down"][1])


def gpt2_parameters(dtype, n=32):
    shapes = {"ln1": (n,), "ln2": (n,), "qkv": (n, 3 * n), "out": (n, n)}
    shapes |= {"up": (n, 4 * n), "down": (4 * n, n)}
    return {k: (random(s, dtype) / 8, random(s[-1:], dtype, 1)) for k, s in shapes.items()}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_gpt2_layer_takes_twenty_launches_at_most(batch):
    args = gpt2_parameters("float32"), random((batch, 8, 32))
    assert len(launches(gpt2_layer, *args)) <= 20
    check(gpt2_layer, *args, tol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_training_step_stays_off_the_ai_cpu(dtype):
    pytest.importorskip("flax")
    from examples import training, transformer

    model = transformer.Transformer(layers=1)
    params = jax.eval_shape(lambda: transformer.initial_params(model))
    params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, dtype), params)
    step = functools.partial(training.step, functools.partial(transformer.loss, model))
    state = jax.eval_shape(training.initial_state, params)
    report = explain(step, state, next(transformer.batches(model, 1)))
    assert report.ai_cpu_ops == []
    counts = collections.Counter(name.removeprefix("aclnn") for name in report.kernels)
    expected = {"LayerNorm": 3, "LayerNormBackward": 3, "FlashAttentionScoreGrad": 1}
    expected |= {"GeluV2": 1, "GeluBackwardV2": 1, "EmbeddingDenseBackward": 1}
    assert collections.Counter(expected) <= counts


def test_one_hot_of_values_that_lie_in_an_array():
    def encode(labels, values):
        return jnp.where(labels[:, None] == jnp.arange(7), values[3], values[1])

    arguments = np.int32([0, 6, -1, 7, 3]), random((5,))
    assert "OneHot" in launches(encode, *arguments)
    check(encode, *arguments)
