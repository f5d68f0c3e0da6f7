"""The samples with which torch tests its own operators."""

import jax
import jax.numpy as jnp
import pytest

from jax_npu.testing import assert_parity

torch = pytest.importorskip("torch")
op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db


def argmin(x, dim=None, keepdim=False):
    # torch lets a scalar have the axis 0 or -1.
    return jnp.argmin(x, dim if x.ndim else None, keepdims=keepdim)


def index_select(x, dim, index):
    taken = jnp.take(jnp.atleast_1d(x), jnp.atleast_1d(index), dim)
    return taken if x.ndim else taken[0]


def one_hot(x, num_classes=-1):
    return jax.nn.one_hot(x, num_classes, dtype=jnp.int32)


def nan_to_num(x, nan=None, posinf=None, neginf=None):
    return jnp.nan_to_num(x, nan=nan or 0, posinf=posinf, neginf=neginf)


def linspace(start, end, steps, **_):
    return jnp.linspace(start, end, steps)


FLOATS = ["float32", "float16", "bfloat16"]
# For each of torch's names: the same in JAX, and the types to sample.
COUNTERPARTS = {
    "argmin": (argmin, [*FLOATS, "int32", "uint8"]),
    "sigmoid": (jax.nn.sigmoid, FLOATS),
    "index_select": (index_select, [*FLOATS, "bool", "int8", "uint8", "int16", "int32"]),
    "nn.functional.one_hot": (one_hot, ["int64"]),
    "nan_to_num": (nan_to_num, [*FLOATS, "int32"]),
    "linspace": (linspace, ["float32"]),
    "where": (lambda x, mask, y: jnp.where(mask, x, y), [*FLOATS, "bool", "int8", "int32"]),
}


@pytest.mark.parametrize(
    "name, dtype", [(name, dtype) for name, (_, types) in COUNTERPARTS.items() for dtype in types]
)
def test_samples(staged, name, dtype):
    (info,) = [op for op in op_db if op.name == name and not op.variant_test_name]
    samples = list(info.sample_inputs("cpu", getattr(torch, dtype)))
    assert samples
    if name == "linspace":  # Its samples are a product of ends and lengths, and each one compiles.
        samples = samples[::4]
    for sample in samples:
        arguments, options = [sample.input, *sample.args], dict(sample.kwargs)
        if options.get("num_classes") == -1:  # In JAX, no shape depends on an array's contents.
            options["num_classes"] = int(sample.input.max()) + 1
        assert_parity(
            staged(on_tensors(COUNTERPARTS[name][0], arguments, options)),
            on_tensors(info.op, arguments, options),
            *filter(torch.is_tensor, arguments),
        )


def on_tensors(fn, arguments, options):
    """`fn` as a function of those arguments that are tensors, with the others fixed."""

    def call(*tensors):
        rest = iter(tensors)
        return fn(*(next(rest) if torch.is_tensor(x) else x for x in arguments), **options)

    return call
