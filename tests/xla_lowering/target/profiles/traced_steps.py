"""Whole steps whose kernels were traced on a card, written in JAX. None is used in the fit."""

import jax
import jax.numpy as jnp
from jax import lax

import jax_npu


def alexnet():
    """A step of SGD on 32 images in float32, with HF32 convolutions."""
    # The channels out and in, the window, the stride, the padding, and whether a pool follows.
    convolutions = [
        (64, 3, 11, 4, 2, True),
        (192, 64, 5, 1, 2, True),
        (384, 192, 3, 1, 1, False),
        (256, 384, 3, 1, 1, False),
        (256, 256, 3, 1, 1, True),
    ]
    shapes = [(out, into, size, size) for out, into, size, *_ in convolutions]
    shapes += [(4096, 9216), (4096, 4096), (1000, 4096)]

    def loss(weights, x, labels):
        for (w, b), (*_, stride, padding, pools) in zip(weights, convolutions):
            x = lax.conv_general_dilated(x, w, [stride] * 2, [(padding,) * 2] * 2, precision="high")
            x = jax.nn.relu(x + b[:, None, None])
            if pools:
                x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "VALID")
        x = x.reshape(len(x), -1)
        for w, b in weights[5:7]:
            x = jax.nn.relu(x @ w.T + b)
        w, b = weights[7]
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ w.T + b), labels[:, None], 1).mean()

    def step(weights, x, labels):
        gradients = jax.grad(loss)(weights, x, labels)
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients)

    array = lambda *shape, dtype="float32": jax.ShapeDtypeStruct(shape, dtype)
    weights = [(array(*shape), array(shape[0])) for shape in shapes]
    arguments = weights, array(32, 3, 224, 224), array(32, dtype="int32")
    return jax_npu.explain(jax.jit(step, donate_argnums=0), *arguments, target="Ascend910B2")


def qwen3_layer():
    """A layer of Qwen3-0.6B and its gradient, on 4,096 tokens in bfloat16."""

    def norm(x, weight):
        wide = x.astype("float32")
        return (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6)).astype(
            x.dtype
        ) * weight

    def layer(w, x, cos, sin):
        def rotated(x):
            first, second = jnp.split(x, 2, -1)
            return x * cos + jnp.concatenate([-second, first], -1) * sin

        h = norm(x, w["before"])
        q, k, v = ((h @ w[name]).reshape(1, 4096, -1, 128) for name in "qkv")
        q, k = rotated(norm(q, w["q_norm"])), rotated(norm(k, w["k_norm"]))
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(4096, -1) @ w["o"]
        gate, up = jnp.split(norm(x, w["after"]) @ w["gate_up"], 2, -1)
        return x + (jax.nn.silu(gate) * up) @ w["down"]

    def both_ways(w, x, cos, sin, cotangent):
        y, back = jax.vjp(lambda w, x: layer(w, x, cos, sin), w, x)
        return y, back(cotangent)

    array = lambda *shape: jax.ShapeDtypeStruct(shape, "bfloat16")
    w = {"q": array(1024, 2048), "k": array(1024, 1024), "v": array(1024, 1024)}
    w |= {"o": array(2048, 1024), "gate_up": array(1024, 6144), "down": array(3072, 1024)}
    w |= {"before": array(1024), "after": array(1024), "q_norm": array(128), "k_norm": array(128)}
    x, table = array(4096, 1024), array(1, 4096, 1, 128)
    return jax_npu.explain(both_ways, w, x, table, table, x, target="Ascend910B4")


# The seconds that the traces add up to.
STEPS = {alexnet: 8.039e-3, qwen3_layer: 6.269e-3}
