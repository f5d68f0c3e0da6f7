import jax
import numpy as np
import pytest
from support import npu

from examples import gpt2

torch = pytest.importorskip("torch")

from benchmarks import torch_models  # noqa: E402  (It needs torch.)

NAME = "distilbert/distilgpt2"
PROMPT = [464, 1266, 835, 284, 787, 257, 17050, 3049, 318]


@pytest.fixture(scope="module")
def params():
    return jax.device_put(gpt2.load(NAME), npu())


@pytest.fixture(scope="module")
def from_torch():
    """The 50 greedy tokens after PROMPT, and the logits of PROMPT."""
    model, prompt = torch_models.gpt2(NAME), torch.tensor([PROMPT])
    tokens = model.generate(prompt, do_sample=False, max_new_tokens=50)
    return tokens[0, len(PROMPT) :].tolist(), model(prompt).logits[0].numpy()


@pytest.fixture(autouse=True)
def on_the_npu():
    with jax.default_device(npu()):
        yield


def test_logits_and_greedy_tokens_match_torch(fusion, params, from_torch):
    tokens, expected = from_torch
    caches = gpt2.empty_caches(params, len(PROMPT) + 50)
    logits, _ = gpt2.forward(params, np.int32(PROMPT), caches, np.int32(0))
    np.testing.assert_allclose(logits, expected, rtol=2e-5)
    assert gpt2.generate(params, PROMPT, 50) == tokens


def test_decoding_does_not_copy_the_cache(fusion, params):
    caches = gpt2.empty_caches(params, len(PROMPT) + 50)
    addresses = lambda caches: [x.unsafe_buffer_pointer() for x in jax.tree.leaves(caches)]
    before = addresses(caches)
    _, caches = gpt2.forward(params, np.int32([464]), caches, np.int32(0))
    assert addresses(caches) == before


@pytest.mark.parametrize(
    ("prompt", "count", "message"), [([], 1, "empty"), (PROMPT, 1024, "holds 1024 tokens")]
)
def test_refuses(params, prompt, count, message):
    with pytest.raises(ValueError, match=message):
        gpt2.generate(params, prompt, count)
