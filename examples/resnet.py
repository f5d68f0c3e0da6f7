"""ResNet-18 in plain JAX, with timm's weights: `python -m examples.resnet photo.jpg`."""

from __future__ import annotations

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

NAME = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

Params = dict[str, Any]


def load() -> Params:
    """The weights under torch's names, with each filter laid out as [height, width, in, out]."""
    stored = load_file(hf_hub_download(NAME, "model.safetensors"))
    return {
        key: np.ascontiguousarray(value.transpose(2, 3, 1, 0)) if value.ndim == 4 else value
        for key, value in stored.items()
        if not key.endswith("num_batches_tracked")
    }


def normed_convolution(p: Params, x: jax.Array, conv: str, norm: str, stride: int = 1) -> jax.Array:
    filters = p[f"{conv}.weight"]
    padding = [(len(filters) // 2,) * 2] * 2
    x = jax.lax.conv_general_dilated(
        x, filters, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    scale = p[f"{norm}.weight"] * jax.lax.rsqrt(p[f"{norm}.running_var"] + 1e-5)
    return (x - p[f"{norm}.running_mean"]) * scale + p[f"{norm}.bias"]


def block(p: Params, x: jax.Array, name: str) -> jax.Array:
    stride = 2 if f"{name}.downsample.0.weight" in p else 1
    y = jax.nn.relu(normed_convolution(p, x, f"{name}.conv1", f"{name}.bn1", stride))
    y = normed_convolution(p, y, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        x = normed_convolution(p, x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return jax.nn.relu(x + y)


@jax.jit
def forward(p: Params, images: jax.Array) -> jax.Array:
    """The ImageNet logits of a [batch, height, width, 3] array of normalised images."""
    x = jax.nn.relu(normed_convolution(p, images, "conv1", "bn1", stride=2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for stage in range(1, 5):
        x = block(p, block(p, x, f"layer{stage}.0"), f"layer{stage}.1")
    return x.mean(axis=(1, 2)) @ p["fc.weight"].T + p["fc.bias"]


def read_image(path: str) -> np.ndarray:
    with Image.open(path) as image:
        pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224)), np.float32)
    return (pixels / 255 - MEAN) / DEVIATION


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies images with ResNet-18, on the NPU.")
    parser.add_argument("images", nargs="+")
    paths = parser.parse_args().images
    images = np.stack([read_image(path) for path in paths])
    with jax.default_device(jax.devices("npu")[0]):
        odds, classes = jax.lax.top_k(jax.nn.softmax(forward(load(), images)), 3)
    for path, *best in zip(paths, classes.tolist(), odds.tolist()):
        print(f"{path}: ImageNet class", ", ".join(f"{c} ({p:.1%})" for c, p in zip(*best)))


if __name__ == "__main__":
    main()
