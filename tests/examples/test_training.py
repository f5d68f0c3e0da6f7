import functools

import jax
import numpy as np
import pytest
from support import npu

from examples import cnn, transformer

MODELS = {
    transformer: transformer.Transformer(vocabulary=32, length=16, width=32, heads=2, layers=1),
    cnn: cnn.CNN(side=16, channels=(8, 16), hidden=32, classes=4),
}


@functools.cache
def curve_on_the_cpu(example):
    with jax.default_device(jax.devices("cpu")[0]):
        return example.train(MODELS[example])


@pytest.mark.parametrize("example", MODELS, ids=lambda example: example.__name__)
def test_100_steps_follow_the_curve_of_xla(fusion, example):
    with jax.default_device(npu()):
        curve = example.train(MODELS[example])
    assert len(curve) == 100
    assert curve[-1] < 0.6 * curve[0]
    np.testing.assert_allclose(curve, curve_on_the_cpu(example), rtol=1e-3)
