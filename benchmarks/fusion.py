"""More parts of language models: `python -m benchmarks.fusion`. Nothing is run.

Given words, it prints the whole report of each program that has one of them in its name.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from benchmarks import language_models as llama
from benchmarks.language_models import Goal, Programs
from benchmarks.plans import Plan, bf16, f32

TITLE = "Sampling, schedules and capped attention"


def _key() -> Any:
    return jax.eval_shape(lambda: jax.random.key(0))


def sampling() -> Plan:
    def sample(key: jax.Array, logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        key, used = jax.random.split(key)
        return key, jax.random.categorical(used, logits)

    return sample, _key(), f32(8, llama.VOCABULARY)


def capped_attention(heads: int, key_heads: int, width: int, has_gradient: bool) -> Plan:
    """Gemma 2's, over 4,096 tokens."""

    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        k, v = (jnp.repeat(x, heads // key_heads, 2) for x in (k, v))
        scores = jnp.einsum("bqnd,bknd->bnqk", q, k) * width**-0.5
        scores = jnp.where(jnp.tri(4096, dtype=bool), 50 * jnp.tanh(scores / 50), -1e30)
        weights = jax.nn.softmax(scores.astype(jnp.float32)).astype(v.dtype)
        return jnp.einsum("bnqk,bknd->bqnd", weights, v)

    def with_gradient(dy: jax.Array, *qkv: jax.Array) -> Any:
        y, pull_back = jax.vjp(attend, *qkv)
        return y, pull_back(dy)

    q, k = bf16(1, 4096, heads, width), bf16(1, 4096, key_heads, width)
    return (with_gradient, q, q, k, k) if has_gradient else (attend, q, k, k)


PROGRAMS: Programs = {
    "split and categorical, 8 by 128,256": (sampling, Goal(12, 0.03)),
    "AdamW, with warm-up and cosine decay": (
        partial(llama.adamw, optax.warmup_cosine_decay_schedule(0, 3e-4, 2000, 100_000)),
        Goal(14, 6.5),
    ),
    "capped attention, 32 heads of 128": (
        partial(capped_attention, 32, 32, 128, has_gradient=False),
        Goal(4, None, 0.02),
    ),
    "capped attention and its gradient, 32 heads of 128": (
        partial(capped_attention, 32, 32, 128, has_gradient=True),
        Goal(8, None, 0.02),
    ),
    "capped attention and its gradient, 16 heads of 256 with 8 of keys": (
        partial(capped_attention, 16, 8, 256, has_gradient=True),
        Goal(8, None, 0.02),
    ),
}


sections = partial(llama.planned, TITLE, PROGRAMS)

if __name__ == "__main__":
    llama.main(TITLE, PROGRAMS)
