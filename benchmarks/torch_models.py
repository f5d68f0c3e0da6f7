"""The examples' pretrained models, as Hugging Face's transformers builds them in torch."""

from __future__ import annotations

import re

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from examples import resnet

transformers.logging.disable_progress_bar()

# From timm's names to transformers'. timm itself needs torchvision, which is tied to torch's build.
_RESNET_NAMES = {
    r"^fc": "classifier.1",
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def gpt2(name: str) -> torch.nn.Module:
    return transformers.GPT2LMHeadModel.from_pretrained(name).eval().requires_grad_(False)


def resnet18() -> torch.nn.Module:
    weights = load_file(hf_hub_download(resnet.NAME, "model.safetensors"))
    for old, new in _RESNET_NAMES.items():
        weights = {re.sub(old, new, key): value for key, value in weights.items()}
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = transformers.ResNetForImageClassification(config)
    model.load_state_dict(weights)
    return model.to(memory_format=torch.channels_last).eval().requires_grad_(False)
