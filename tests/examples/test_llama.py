import jax
import jax.numpy as jnp
import numpy as np
import pytest
import transformers
from support.kernel_tally import cann_calls

from examples import llama

torch = pytest.importorskip("torch")

PROMPT = [5, 81, 17, 3, 64, 22, 9]
SLOWED = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0}
SLOWED |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
FAMILIES = {
    "llama": ("llama", {"rope_parameters": SLOWED}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": 48}),
}


def cards(count):
    return jax.sharding.Mesh(jax.devices("npu")[:count], "cards")


def saved(folder, family):
    kind, options = FAMILIES[family]
    sizes = {"hidden_size": 128, "intermediate_size": 96, "vocab_size": 100, "head_dim": 32}
    sizes |= {"num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **options)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for weight in model.parameters():
        weight += torch.randn_like(weight) / 8
    model.save_pretrained(folder)
    return model


def loaded(name, count=1, dtype=jnp.float32):
    c = llama.load_config(str(name))
    return c, llama.load_weights(str(name), c, cards(count), dtype)


def logits_of(c, weights, tokens):
    run = lambda weights, tokens: llama.logits(c, weights, llama.forward(c, weights, tokens)[0])
    return jax.jit(run)(weights, np.int32([tokens]))[0]


@pytest.mark.parametrize(("family", "count"), [("llama", 1), ("qwen2", 2), ("mistral", 1)])
def test_logits_and_greedy_tokens_match_transformers(unfused, tmp_path, family, count):
    model, (c, weights) = saved(tmp_path, family), loaded(tmp_path, count)
    tokens = PROMPT + list(llama.generate(c, weights, PROMPT, 8))
    expected = model(torch.tensor([tokens])).logits[0].numpy()
    np.testing.assert_allclose(logits_of(c, weights, tokens), expected, atol=2e-4)
    assert tokens[len(PROMPT) :] == expected.argmax(1)[len(PROMPT) - 1 : -1].tolist()


def test_a_real_checkpoint_matches_transformers():
    model = transformers.AutoModelForCausalLM.from_pretrained(llama.SMALL, dtype=torch.float32)
    expected = model(torch.tensor([PROMPT])).logits[0].detach().numpy()
    np.testing.assert_allclose(logits_of(*loaded(llama.SMALL), PROMPT), expected, atol=5e-4)


def test_a_step_of_decoding_makes_ten_calls_at_most(fusion, tmp_path):
    saved(tmp_path, "llama")
    c, weights = loaded(tmp_path, dtype=jnp.bfloat16)
    state = llama.prefill(c, weights, np.int32([PROMPT]), len(PROMPT), 32)
    for _ in range(6):
        with cann_calls() as calls:
            state = jax.block_until_ready(llama.decode(c, weights, *state))
    assert 0 < sum(calls.values()) <= 10, calls


def test_tuning_learns_a_text(tmp_path):
    saved(tmp_path, "llama")
    (c, weights), text = loaded(tmp_path), PROMPT * 3
    surprise = lambda w: -jax.nn.log_softmax(logits_of(c, w, text))[np.arange(20), text[1:]].mean()
    assert surprise(llama.tune(c, weights, text, 40, 1, 20)) < surprise(weights) / 2


def test_the_plan_says_what_fits(capsys):
    llama.main(["--plan", "--chip=Ascend910B4", "--batch=8"])
    prefill, decode, tuning = capsys.readouterr().out.split("tokens a second")[1:]
    assert "fits in 29.1 GiB" in prefill and "fits in 29.1 GiB" in decode
    assert "does not fit" in tuning and "estimates" in tuning


def test_the_plan_for_several_cards(capsys):
    llama.main(["--plan", "--cards=8"])
    assert capsys.readouterr().out.count("fits in 60.6 GiB") == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--plan", "--chip=A100"], "Ascend910B4"),
        (["--cards=99"], "--cards is 99"),
        (["--tune=/nowhere"], "/nowhere"),
        (["--tokens=0"], "at least 1"),
    ],
)
def test_refuses(capsys, arguments, message):
    with pytest.raises(SystemExit):
        llama.main(arguments)
    assert message in capsys.readouterr().err
