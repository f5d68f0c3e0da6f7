"""Runs a function on several NPUs, and on as many of XLA's CPU devices."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from support import assert_same

# Not in the order of their ids, so that a position mistaken for an id shows.
_ORDER = {4: [2, 0, 3, 1], 8: [5, 2, 7, 0, 3, 6, 1, 4]}


def mesh_of(platform, shape=(2, 2), **options):
    devices = np.array(jax.devices(platform))[_ORDER[np.prod(shape)]]
    return Mesh(devices.reshape(shape), ("x", "y")[: len(shape)], **options)


def spread(x, mesh, spec):
    return jax.device_put(x, NamedSharding(mesh, spec))


def check_mapped(fn, x, shape=(2, 2), tol=None):
    """Asserts that `fn`, given one row of `x` on each device, gives what it does on XLA:CPU."""

    def run(mesh):
        rows = jax.P(mesh.axis_names)
        on_row = lambda row: jax.tree.map(lambda y: y[None], fn(row[0]))
        mapped = jax.shard_map(on_row, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
        results = jax.jit(mapped)(spread(x, mesh, rows))
        assert all(y.devices() == set(mesh.devices.flat) for y in jax.tree.leaves(results))
        return results

    assert_same(run(mesh_of("npu", shape)), run(mesh_of("cpu", shape)), tol)
