import jax
import numpy as np
from support import npu

from examples import nuts


def test_finds_the_posterior(fusion):
    with jax.default_device(npu()):
        samples = nuts.sample(warmup=100, samples=200).get_samples()["weights"]
    assert samples.devices() == {npu()}
    # Under so wide a prior, the posterior is that of least squares.
    x, y = nuts.observations()
    mean, (squared_error,), *_ = np.linalg.lstsq(x, y)
    deviation = np.sqrt(np.diag(np.linalg.inv(x.T @ x)) * squared_error / len(y))
    np.testing.assert_array_less(np.abs(np.mean(samples, axis=0) - mean), 0.4 * deviation)
    np.testing.assert_allclose(np.std(samples, axis=0), deviation, rtol=0.3)
