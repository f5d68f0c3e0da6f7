"""GPT-2 in plain JAX, with a KV cache: `python -m examples.gpt2 "Once upon a time"`."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

HEAD_SIZE = 64  # In every size of GPT-2.

Params = dict[str, Any]
Cache = tuple[jax.Array, jax.Array]  # One layer's keys and values: [heads, capacity, HEAD_SIZE].


def load(name: str) -> Params:
    """The weights of a GPT-2 on Hugging Face, as NumPy arrays."""
    stored = load_file(hf_hub_download(name, "model.safetensors"))
    stored = {key.removeprefix("transformer."): value for key, value in stored.items()}
    affine = lambda prefix: (stored[f"{prefix}.weight"], stored[f"{prefix}.bias"])
    parts = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    depth = sum(key.endswith("ln_1.weight") for key in stored)
    return {
        "tokens": stored["wte.weight"],
        "positions": stored["wpe.weight"],
        "layers": [{part: affine(f"h.{i}.{part}") for part in parts} for i in range(depth)],
        "ln_f": affine("ln_f"),
    }


def empty_caches(params: Params, capacity: int) -> list[Cache]:
    longest, width = params["positions"].shape
    if capacity > longest:
        raise ValueError(f"the model holds {longest} tokens, and {capacity} were asked for")
    shape = (width // HEAD_SIZE, capacity, HEAD_SIZE)
    return [(jnp.zeros(shape), jnp.zeros(shape)) for _ in params["layers"]]


def linear(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    return x @ weight + bias


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = jnp.square(centred).mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + 1e-5) * scale + bias


def attention(qkv: jax.Array, cache: Cache, start: jax.Array) -> tuple[jax.Array, Cache]:
    length = len(qkv)
    q, k, v = qkv.reshape(length, 3, -1, HEAD_SIZE).transpose(1, 2, 0, 3)
    keys = jax.lax.dynamic_update_slice_in_dim(cache[0], k, start, axis=1)
    values = jax.lax.dynamic_update_slice_in_dim(cache[1], v, start, axis=1)
    scores = jnp.einsum("hqd,hkd->hqk", q, keys) / HEAD_SIZE**0.5
    visible = jnp.arange(keys.shape[1]) <= start + jnp.arange(length)[:, None]
    weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    return jnp.einsum("hqk,hkd->qhd", weights, values).reshape(length, -1), (keys, values)


def layer(p: Params, x: jax.Array, cache: Cache, start: jax.Array) -> tuple[jax.Array, Cache]:
    mixed, cache = attention(linear(layer_norm(x, *p["ln_1"]), *p["attn.c_attn"]), cache, start)
    x += linear(mixed, *p["attn.c_proj"])
    hidden = jax.nn.gelu(linear(layer_norm(x, *p["ln_2"]), *p["mlp.c_fc"]))
    return x + linear(hidden, *p["mlp.c_proj"]), cache


@functools.partial(jax.jit, donate_argnames="caches")
def forward(
    params: Params, tokens: jax.Array, caches: list[Cache], start: jax.Array
) -> tuple[jax.Array, list[Cache]]:
    """Reads `tokens` after the `start` tokens in `caches`. Returns the logits that follow each."""
    x = params["tokens"][tokens] + params["positions"][start + jnp.arange(len(tokens))]
    updated = []
    for p, cache in zip(params["layers"], caches):
        x, cache = layer(p, x, cache, start)
        updated.append(cache)
    return layer_norm(x, *params["ln_f"]) @ params["tokens"].T, updated


def generate(params: Params, prompt: Sequence[int], count: int) -> list[int]:
    """The `count` tokens that follow `prompt`, each the likeliest."""
    if not prompt:
        raise ValueError("the prompt is empty")
    caches = empty_caches(params, len(prompt) + count)
    tokens, start, chosen = jnp.array(prompt), np.int32(0), []
    for _ in range(count):
        logits, caches = forward(params, tokens, caches, start)
        start += len(tokens)
        tokens = jnp.argmax(logits[-1:], axis=1)
        chosen.append(tokens)
    return [token.item() for token in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with GPT-2, on the NPU.")
    parser.add_argument("prompt", nargs="?", default="The best way to make a compiler fast is")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=50)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(args.model, "tokenizer.json"))
    with jax.default_device(jax.devices("npu")[0]):
        params = jax.device_put(load(args.model))
        tokens = generate(params, tokenizer.encode(args.prompt).ids, args.tokens)
    print(args.prompt + tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
