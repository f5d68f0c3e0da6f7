"""Checks softmax, norms, activations, losses and rotations on awkward values, in any types."""

import math

import generated
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jax.numpy import bfloat16, float16, float32


def mean(x):
    return x.mean(-1, keepdims=True)


def shifted(x):
    return x - lax.stop_gradient(x.max(-1, keepdims=True))


def softmax(x, w, odd):
    e = jnp.exp(shifted(x))
    return odd(e) / e.sum(-1, keepdims=True)


def layer_norm(x, w, odd):
    centred = x - mean(x)
    return odd(centred * lax.rsqrt(mean(centred**2) + 1e-5)) * w + w[::-1]


def fast_layer_norm(x, w, odd):
    variance = jnp.maximum(0, mean(x * x) - mean(x) ** 2)
    return odd(x - mean(x)) * (lax.rsqrt(variance + 1e-5) * w)


def gelu(x, w, odd):
    return 0.5 * x * (1 + odd(jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def picked(x):
    return jnp.take_along_axis(x, jnp.arange(len(x))[:, None] % x.shape[1], -1)[:, 0]


def rotary(x, w, odd):
    (a, b), (cos, sin) = jnp.split(x, 2, -1), jnp.split(w, 2)
    return jnp.concatenate([odd(a * cos) - b * sin, b * cos + a * sin], -1)


def complex_rotary(x, w, odd):
    turns = lax.complex(*jnp.split(w.astype(jnp.result_type(x, float32)), 2))
    z = (odd(x[:, ::2]) + 1j * x[:, 1::2]) * turns
    return jnp.stack([z.real, z.imag], -1).reshape(x.shape)


def partial_rotary(x, w, odd):
    width = x.shape[1] // 4 * 2
    return jnp.concatenate([rotary(x[:, :width], w[:width], odd), x[:, width:]], -1)


def smoothed_loss(x, w, odd):
    targets = 0.9 * nn.one_hot(jnp.arange(len(x)), x.shape[1], dtype=x.dtype) + 0.1 / x.shape[1]
    return -(targets * odd(nn.log_softmax(x))).sum(-1)


# Each takes rows, a vector of their length, and a function for one of its inner values.
FORMULAS = {
    "softmax": softmax,
    "log_softmax": lambda x, w, odd: odd(nn.log_softmax(x)),
    "logsumexp": lambda x, w, odd: odd(nn.logsumexp(x, -1, keepdims=True)),
    "layer norm": layer_norm,
    "layer norm in one pass": fast_layer_norm,
    "RMS norm": lambda x, w, odd: odd(x * lax.rsqrt(mean(x * x) + 1e-6)) * w,
    "sigmoid": lambda x, w, odd: odd(nn.sigmoid(x)),
    "silu": lambda x, w, odd: x * odd(nn.sigmoid(x)),
    "gelu": gelu,
    "exact gelu": lambda x, w, odd: odd(nn.gelu(x, approximate=False)),
    "SwiGLU": lambda x, w, odd: odd(nn.silu(jnp.split(x, 2, -1)[0])) * jnp.split(x, 2, -1)[1],
    "logsumexp less a pick": lambda x, w, odd: odd(nn.logsumexp(x, -1)) - picked(x),
    "a pick of log_softmax": lambda x, w, odd: -picked(odd(nn.log_softmax(x))),
    "a z-loss": lambda x, w, odd: (z := nn.logsumexp(x, -1)) - picked(x) + 1e-4 * odd(z) ** 2,
    "a smoothed loss": smoothed_loss,
    "rotary": rotary,
    "complex rotary": complex_rotary,
    "partial rotary": partial_rotary,
    "silu by tanh": lambda x, w, odd: x / 2 * (1 + odd(jnp.tanh(x / 2))),
}
# The mean and the spread of the rows.
VALUES = [(0, 1), (0, 1), (0, 1e-3), (0, 30), (100, 1), (-8, 1), (8, 1), (0, 3e3), (0, 1e15)]


def generate(rng):
    numbers, name = np.random.default_rng(rng.getrandbits(32)), rng.choice(list(FORMULAS))
    stored, of_vector = rng.choices([float32, bfloat16, float16], k=2)
    computed, result = (rng.choice([stored, float32]) for _ in range(2))
    centre, spread = rng.choice(VALUES[: -1 if stored is float16 else None])
    shape = rng.choice([(16, 32), (33, 6), (16, 1000)])
    x = (centre + spread * numbers.normal(size=shape)).astype(stored)
    if has_infinities := rng.random() < 0.15:
        x[::3, 1] = -np.inf
    size = rng.choice([1, 1, 1e-6, 1e4 if of_vector is float16 else 1e6])
    w = (size * numbers.uniform(-2, 2, shape[1])).astype(of_vector)
    odd = rng.choice([*[lambda y: y] * 5, lambda y: y * 1.25, lambda y: y + y * y])
    has_gradient = rng.random() < 0.6
    is_uniform = rng.random() < 0.2

    def program(retype, x, w, noise):
        def formula(x, w):
            return FORMULAS[name](x.astype(retype(computed)), w, odd).astype(retype(result))

        if not has_gradient:
            return formula(x, w)
        y, pull_back = jax.vjp(formula, x, w)
        dy = noise.ravel()[: y.size].reshape(y.shape)
        return y, pull_back(1 + dy / 8 if is_uniform else dy)

    description = (
        f"{name} of {x.dtype}{shape} near {centre} +- {spread}, {has_infinities=}, "
        f"by {w.dtype} of {size}, in {np.dtype(computed)}, to {np.dtype(result)}, "
        f"odd(2)={odd(2)}, {has_gradient=}, {is_uniform=}"
    )
    noise = numbers.normal(size=shape).astype(result)
    # The gradient of a softmax is a cotangent less its mean, and the two may be equal.
    terms = 2 * (has_gradient and "softmax" in name)
    return generated.Case(description, program, [x, w, noise], keeps_nan=False, terms=terms)


if __name__ == "__main__":
    generated.main(generate, __doc__)
