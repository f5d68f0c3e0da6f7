"""A step of each of four scientific packages, unchanged, for `benchmarks.sweep`.

Each package is imported only when its step is built. The extra `science` installs them all.
"""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import normal

Step = tuple[Callable[..., Any], *tuple[Any, ...]]  # A function, and its arguments.


def nuts(rows: int) -> Step:
    """One draw for a logistic regression on 64 features."""
    import numpyro
    from numpyro import distributions

    def model(x: jax.Array, y: jax.Array) -> None:
        scale = numpyro.sample("scale", distributions.HalfNormal(1.0))
        weights = numpyro.sample("weights", distributions.Normal(jnp.zeros(x.shape[1]), scale))
        numpyro.sample("y", distributions.Bernoulli(logits=x @ weights), obs=y)

    x = normal(rows, 64)
    y = np.float32(x @ normal(64, seed=1) / 8 > normal(rows, seed=2))
    sampler = numpyro.infer.NUTS(model)
    state = sampler.init(jax.random.PRNGKey(0), 100, model_args=(x, y), model_kwargs={})
    return lambda state, *data: sampler.sample(state, data, {}), state, x, y


def neural_ode(batch: int) -> Step:
    """The gradient through an adaptive solve by Tsit5, of a network with 256 hidden units."""
    import diffrax

    def field(t: jax.Array, y: jax.Array, weights: Any) -> jax.Array:
        return jnp.tanh(y @ weights[0]) @ weights[1]

    def loss(weights: Any, start: jax.Array) -> jax.Array:
        controller = diffrax.PIDController(rtol=1e-4, atol=1e-6)
        problem = diffrax.ODETerm(field), diffrax.Tsit5(), 0.0, 1.0, 0.1, start, weights
        solution = diffrax.diffeqsolve(*problem, stepsize_controller=controller, max_steps=64)
        return jnp.square(solution.ys).mean()

    return jax.grad(loss), (normal(64, 256) / 8, normal(256, 64, seed=1) / 16), normal(batch, 64)


def _lennard_jones(side: int) -> tuple[Any, Callable[..., Any], Callable[..., Any], np.ndarray]:
    from jax_md import energy, space

    box = side * 1.1
    lattice = np.indices((side,) * 3, np.float32).reshape(3, -1).T
    positions = (lattice + 0.5) * 1.1 + 0.03 * normal(side**3, 3)
    displacement, shift = space.periodic(box)
    finder, potential = energy.lennard_jones_neighbor_list(displacement, box)
    return finder.allocate(positions), potential, shift, positions


def dynamics(side: int) -> Step:
    """One step of velocity Verlet, for a cube of Lennard-Jones atoms with a neighbour list."""
    from jax_md import simulate

    neighbours, potential, shift, positions = _lennard_jones(side)
    start, step = simulate.nve(potential, shift, dt=1e-3)
    state = start(jax.random.PRNGKey(0), positions, kT=1.0, neighbor=neighbours)
    return lambda state, neighbours: step(state, neighbor=neighbours), state, neighbours


def neighbour_list(side: int) -> Step:
    """The same atoms' list, made anew from cells once they have moved."""
    neighbours, _, shift, positions = _lennard_jones(side)
    moved = shift(positions, 0.1 * normal(*positions.shape, seed=1))
    return lambda neighbours, positions: neighbours.update(positions).idx, neighbours, moved


def _quadruped() -> str:
    def leg(x: float, y: float) -> str:
        reach = f"{x} {y} 0"
        return f"""
          <body pos="{reach}"><joint name="hip{x}{y}" axis="0 0 1"/><geom fromto="0 0 0 {reach}"/>
            <body pos="{reach}"><joint name="knee{x}{y}" axis="{-y} {x} 0"/>
              <geom fromto="0 0 0 {x} {y} -.4" contype="1"/>
          </body></body>"""

    corners = [(x, y) for x in (-0.2, 0.2) for y in (-0.2, 0.2)]
    motors = (f'<motor joint="{at}{x}{y}"/>' for x, y in corners for at in ("hip", "knee"))
    return f"""
      <mujoco>
        <option iterations="4" ls_iterations="8"/>
        <default>
          <joint range="-40 40" armature="1" damping="1"/><motor gear="50"/>
          <geom type="capsule" size=".08" contype="0" conaffinity="0" density="50"/>
        </default>
        <worldbody>
          <geom type="plane" size="9 9 1" conaffinity="1"/>
          <body pos="0 0 .47"><freejoint/><geom type="sphere" size=".25" contype="1"/>
            {"".join(leg(*corner) for corner in corners)}
          </body>
        </worldbody>
        <actuator>{"".join(motors)}</actuator>
      </mujoco>"""


def rigid_bodies(worlds: int) -> Step:
    """One step of a quadruped that stands on a plane, in each of many worlds."""
    import mujoco
    from mujoco import mjx

    model = mjx.put_model(mujoco.MjModel.from_xml_string(_quadruped()))
    data = mjx.make_data(model)

    def step(positions: jax.Array, velocities: jax.Array, controls: jax.Array) -> Any:
        after = mjx.step(model, data.replace(qpos=positions, qvel=velocities, ctrl=controls))
        return after.qpos, after.qvel

    positions = np.asarray(data.qpos) + 0.01 * normal(worlds, model.nq)
    return jax.vmap(step), positions, 0.1 * normal(worlds, model.nv), normal(worlds, model.nu)


class Project(NamedTuple):
    package: str
    build: Callable[[int], Step]
    size: int  # At which it is planned,
    small_size: int  # and at which it runs on the simulator.

    @property
    def is_installed(self) -> bool:
        return any(importlib.metadata.distributions(name=self.package))

    def step(self) -> Step:
        return self._built(self.size)

    def small_step(self) -> Step:
        return self._built(self.small_size)

    def _built(self, size: int) -> Step:
        with jax.default_device(jax.devices("cpu")[0]):  # Only the step itself is under test.
            function, *args = self.build(size)
        return function, *jax.device_get(args)


PROJECTS = {
    "NumPyro, a draw of NUTS": Project("numpyro", nuts, 100_000, 1000),
    "Diffrax, a neural ODE's gradient": Project("diffrax", neural_ode, 1024, 16),
    "jax-md, a step": Project("jax-md", dynamics, 32, 9),
    "jax-md, a neighbour list": Project("jax-md", neighbour_list, 32, 9),
    "MJX, a step": Project("mujoco-mjx", rigid_bodies, 4096, 8),
}
