"""Bayesian linear regression with NumPyro's No-U-Turn sampler."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

WEIGHTS, NOISE, PRIOR_SCALE = np.float32([1.5, -2.0, 0.5]), 0.5, 10.0


def observations(count: int = 200) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, len(WEIGHTS)))
    return np.float32(x), np.float32(rng.normal(x @ WEIGHTS, NOISE))


def model(x: jax.Array, y: jax.Array) -> None:
    weights = numpyro.sample("weights", distributions.Normal(jnp.zeros(x.shape[1]), PRIOR_SCALE))
    noise = numpyro.sample("noise", distributions.HalfNormal(PRIOR_SCALE))
    numpyro.sample("y", distributions.Normal(x @ weights, noise), obs=y)


def sample(warmup: int = 300, samples: int = 500) -> MCMC:
    mcmc = MCMC(NUTS(model), num_warmup=warmup, num_samples=samples, progress_bar=False)
    mcmc.run(jax.random.key(0), *observations())
    return mcmc


if __name__ == "__main__":
    with jax.default_device(jax.devices("npu")[0]):
        sample().print_summary()
