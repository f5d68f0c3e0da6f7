import numpy as np
import pytest
from support import assert_same, npu, run_on

from examples import resnet

torch = pytest.importorskip("torch")

from benchmarks import torch_models  # noqa: E402  (It needs torch.)


def test_logits_match_torch(fusion, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    resnet.Image.fromarray(pixels).save(tmp_path / "noise.png")
    images = resnet.read_image(tmp_path / "noise.png")[None]
    expected = torch_models.resnet18()(torch.from_numpy(images).permute(0, 3, 1, 2)).logits
    assert_same(run_on(npu(), resnet.forward, resnet.load(), images), expected.numpy(), tol=5e-5)
