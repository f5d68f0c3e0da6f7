"""Fits an Equinox MLP to a damped oscillator, through an adaptive Diffrax solve."""

from __future__ import annotations

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

TIMES = np.linspace(0, 3, 16, dtype=np.float32)
OBSERVED = np.exp(-0.2 * TIMES)[:, None] * np.stack([np.cos(TIMES), -np.sin(TIMES)], axis=1)
OPTIMIZER = optax.adam(2e-2)


def initial_field() -> eqx.nn.MLP:
    return eqx.nn.MLP(2, 2, width_size=32, depth=1, activation=jnp.tanh, key=jax.random.key(0))


def solve(field: eqx.Module) -> jax.Array:
    """The state at each of TIMES, where dy/dt = field(y)."""
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, args: field(y)),
        diffrax.Tsit5(),
        t0=TIMES[0],
        t1=TIMES[-1],
        dt0=0.1,
        y0=jnp.asarray(OBSERVED[0]),
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
        max_steps=256,
    )
    return solution.ys


@eqx.filter_jit
def step(
    field: eqx.Module, moments: optax.OptState
) -> tuple[eqx.Module, optax.OptState, jax.Array]:
    error = lambda field: jnp.square(solve(field) - OBSERVED).mean()
    loss, gradients = eqx.filter_value_and_grad(error)(field)
    updates, moments = OPTIMIZER.update(gradients, moments)
    return eqx.apply_updates(field, updates), moments, loss


def train(steps: int = 100) -> list[float]:
    field = initial_field()
    moments, losses = OPTIMIZER.init(eqx.filter(field, eqx.is_array)), []
    for _ in range(steps):
        field, moments, loss = step(field, moments)
        losses.append(float(loss))
    return losses


if __name__ == "__main__":
    with jax.default_device(jax.devices("npu")[0]):
        losses = train()
    print(f"the mean squared error went from {losses[0]:.4f} to {losses[-1]:.6f}")
