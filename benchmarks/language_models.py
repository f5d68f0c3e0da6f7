"""What a card would do for the parts of Llama-3-8B: `python -m benchmarks.language_models`.

They are plain JAX, and nothing is run. Given words, it prints the whole report of each program
that has one of them in its name.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

import jax_npu
from benchmarks.plans import CHIP, Plan, array, bf16, donating, f32, i32, print_reports
from benchmarks.tables import Section, Target, duration, size, summary

TITLE = "Llama-3-8B"
WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD, LAYERS, VOCABULARY = 4096, 14336, 32, 8, 128, 32, 128_256
Weights = dict[str, jax.Array]
i8 = array("int8")


def layer_weights(of: Callable[..., Any], *stacked: int) -> dict[str, Any]:
    shapes = {
        "attention_norm": (WIDTH,),
        "q": (WIDTH, HEADS * HEAD),
        "k": (WIDTH, KV_HEADS * HEAD),
        "v": (WIDTH, KV_HEADS * HEAD),
        "o": (HEADS * HEAD, WIDTH),
        "mlp_norm": (WIDTH,),
        "gate": (WIDTH, HIDDEN),
        "up": (WIDTH, HIDDEN),
        "down": (HIDDEN, WIDTH),
    }
    return {name: of(*stacked, *shape) for name, shape in shapes.items()}


def rms_norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    unit = wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)
    return unit.astype(x.dtype) * weight


def rope(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    first, second = jnp.split(x, 2, -1)
    return x * cos[:, None] + jnp.concatenate([-second, first], -1) * sin[:, None]


def queries_keys_values(w: Weights, x: jax.Array, *angles: jax.Array) -> tuple[jax.Array, ...]:
    h = rms_norm(x, w["attention_norm"])
    q, k, v = ((h @ w[name]).reshape(*x.shape[:2], -1, HEAD) for name in "qkv")
    return rope(q, *angles), rope(k, *angles), v


def after_attention(w: Weights, x: jax.Array, attended: jax.Array) -> jax.Array:
    x += attended.reshape(x.shape) @ w["o"]
    h = rms_norm(x, w["mlp_norm"])
    return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]


def layer(w: Weights, x: jax.Array, *angles: jax.Array) -> jax.Array:
    q, k, v = queries_keys_values(w, x, *angles)
    return after_attention(w, x, jax.nn.dot_product_attention(q, k, v, is_causal=True))


def layers(ws: Weights, x: jax.Array, *angles: jax.Array) -> jax.Array:
    return lax.scan(jax.checkpoint(lambda x, w: (layer(w, x, *angles), None)), x, ws)[0]


def with_gradient(model: Callable[..., jax.Array]) -> Callable[..., Any]:
    return jax.value_and_grad(lambda *args: model(*args).astype(jnp.float32).sum(), (0, 1))


def over_tokens(model: Callable[..., Any], tokens: int, *stacked: int) -> Plan:
    angles = [bf16(tokens, HEAD)] * 2
    return model, layer_weights(bf16, *stacked), bf16(1, tokens, WIDTH), *angles


def decode_layer(cache: Any, w: Weights, x: jax.Array, at: jax.Array, *angles: jax.Array) -> Any:
    q, *new = queries_keys_values(w, x, *angles)
    k, v = (lax.dynamic_update_slice_in_dim(old, row, at, 1) for old, row in zip(cache, new))
    mask = (jnp.arange(k.shape[1]) <= at)[None, None, None]
    return (k, v), after_attention(w, x, jax.nn.dot_product_attention(q, k, v, mask=mask))


def decode_layers(caches: Any, ws: Weights, x: jax.Array, *rest: jax.Array) -> Any:
    return lax.scan(lambda x, xs: decode_layer(*xs, x, *rest)[::-1], x, (caches, ws))[::-1]


def decode(model: Callable[..., Any], *stacked: int, batch: int = 8, slots: int = 4096) -> Plan:
    cache, angles = (bf16(*stacked, batch, slots, KV_HEADS, HEAD),) * 2, [bf16(1, HEAD)] * 2
    weights = layer_weights(bf16, *stacked)
    return donating(model), cache, weights, bf16(batch, 1, WIDTH), i32(), *angles


def cross_entropy(tokens: int = 4096) -> Plan:
    loss = lambda *args: optax.softmax_cross_entropy_with_integer_labels(*args).mean()
    return jax.value_and_grad(loss), f32(tokens, VOCABULARY), i32(tokens)


def adamw(rate: optax.ScalarOrSchedule = 3e-4, decay: float = 1e-4) -> Plan:
    optimizer, weights = optax.adamw(rate, weight_decay=decay), layer_weights(f32)

    def step(state: Any, gradients: Weights) -> Any:
        weights, moments = state
        updates, moments = optimizer.update(gradients, moments, weights)
        return optax.apply_updates(weights, updates), moments

    return donating(step), (weights, jax.eval_shape(optimizer.init, weights)), weights


def experts() -> Plan:
    return lax.ragged_dot, bf16(8192, 2048), bf16(64, 2048, 768), i32(64)


def int8_product() -> Plan:
    return partial(jnp.matmul, preferred_element_type=jnp.int32), i8(4096, 4096), i8(4096, 4096)


def int8_weights() -> Plan:
    product = lambda x, w, scale: x @ (w.astype(x.dtype) * scale)
    return product, bf16(4, 4096), i8(4096, 4096), bf16(4096)


def top_k() -> Plan:
    return partial(lax.top_k, k=50), f32(8, VOCABULARY)


class Goal(NamedTuple):
    kernels: int
    gigabytes_moved: float | None = None
    temporary_gigabytes: float | None = None


Programs = dict[str, tuple[Callable[[], Plan], Goal]]
_layer_gradient = partial(over_tokens, with_gradient(layer))
PROGRAMS: Programs = {
    "layer forward, 4,096 tokens": (partial(over_tokens, layer, 4096), Goal(20, 3, 0.5)),
    "layer gradient, 4,096 tokens": (partial(_layer_gradient, 4096), Goal(50, 8, 1.5)),
    "layer gradient, 32,768 tokens": (partial(_layer_gradient, 32768), Goal(55, 60, 12)),
    "gradient of 32 layers, under scan and checkpoint": (
        partial(over_tokens, with_gradient(layers), 4096, LAYERS),
        Goal(95, 400, 3),
    ),
    "decode of a layer, 8 by 4,096 slots": (partial(decode, decode_layer), Goal(24, 0.66, 0.05)),
    "decode of 32 layers, under scan": (partial(decode, decode_layers, LAYERS), Goal(28, 21, 0.05)),
    "cross entropy and its gradient, 4,096 by 128,256": (cross_entropy, Goal(20, 16)),
    "AdamW on a layer's nine float32 weights": (adamw, Goal(14, 6.5)),
    "AdamW, with a weight decay of 0.1": (partial(adamw, decay=0.1), Goal(25, 7.5)),
    "ragged_dot, 8,192 by 2,048 by 768, 64 experts": (experts, Goal(5, 0.35)),
    "int8 product, 4,096 cubed": (int8_product, Goal(3, 0.13)),
    "int8 weights, 4 by 4,096 by 4,096": (int8_weights, Goal(3, 0.02)),
    "top 50 of 8 by 128,256": (top_k, Goal(20)),
}


def _target(name: str, plan: Any, goal: Goal) -> Target:
    figures = len(plan.device_kernels), plan.bytes_moved / 1e9, plan.temp_bytes / 1e9
    pairs = [(figure, most) for figure, most in zip(figures, goal) if most is not None]
    measured, most = (
        ", ".join(f"{x:.4g}{unit}" for x, unit in zip(column, (" kernels", " GB", " GB")))
        for column in zip(*pairs)
    )
    met = all(figure <= most for figure, most in pairs) and not plan.ai_cpu_ops
    return Target(name, measured, f"at most {most}", met)


def planned(title: str, programs: Programs, wanted: Callable[[str], bool]) -> list[Section]:
    header = "", "Launches", "Kernels", "On AI CPU", "Moved", "Temporaries", "Estimated time"
    section = Section(f"{title}, as planned for an {CHIP} (times are estimates)", header)
    for name in filter(wanted, programs):
        build, goal = programs[name]
        plan = jax_npu.explain(*build(), target=CHIP)
        counts = (str(len(x)) for x in (plan.kernels, plan.device_kernels, plan.ai_cpu_ops))
        sizes = map(size, (plan.bytes_moved, plan.temp_bytes))
        section.rows.append((name, *counts, *sizes, duration(plan.device_seconds)))
        section.targets.append(_target(name, plan, goal))
    return [section] if section.rows else []


def main(title: str, programs: Programs) -> None:
    if words := sys.argv[1:]:
        print_reports({name: build for name, (build, _) in programs.items()}, words)
    else:
        (section,) = planned(title, programs, lambda _: True)
        print(section, summary([section]), sep="\n")


sections = partial(planned, TITLE, PROGRAMS)

if __name__ == "__main__":
    main(TITLE, PROGRAMS)
