"""Writes docs/support.md, from the operators' records and by compiling each op for each type."""

import functools
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse.linalg import spsolve

import jax_npu
from xla_lowering.target import OPERATORS, Engine

PAGE = Path(__file__).resolve().parents[2] / "docs" / "support.md"
INTRODUCTION = """\
# Supported ops

How each op runs with `JAX_NPU_FUSION=off`, on 8×8 operands and JAX 0.10.2. Other shapes and
options can take another route: `jax_npu.explain` shows the one that a program takes.
`python tests/conformance/support_table.py` writes this page from the compiler's output.

| Mark | Meaning |
|---|---|
| N | Native: one operator of the card's library, on its AI Cores. |
| D | Decomposed into several operators, all on the AI Cores. |
| A | On the card, but at least one kernel runs on its much slower AI CPU. |
| H | A host step. `JAX_NPU_HOST_FALLBACK` is `warn` (the default), `allow` or `error`. |
| V | A view or a plain copy, with no operator. |
| blank | JAX does not define the op on this type. |

The 64-bit types and `c128` need `jax_enable_x64`. `i4` stands for the integers of 2 and 4 bits, and
`f8` for the floats of 4 and 8 bits, which are computed in a wider type and rounded after each op.
"""  # noqa: RUF001

DTYPES = {"bool": "bool", "i4": "int4"}
DTYPES |= {
    f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
DTYPES |= {"f8": "float8_e4m3fn", "f16": "float16", "bf16": "bfloat16", "f32": "float32"}
DTYPES |= {"f64": "float64", "c64": "complex64", "c128": "complex128"}


def _table(names, call, module=lax):
    return {name: functools.partial(call, getattr(module, name)) for name in names.split()}


def _unary(names, module=lax):
    return _table(names, lambda f, x, y, i: f(x), module)


def _binary(names):
    return _table(names, lambda f, x, y, i: f(x, y))


def _reductions(names):
    return _table(names, lambda f, x, y, i: f(x, (1,)))


def _scatters(names):
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))
    return _table(names, lambda f, x, y, i: f(x, i[:, None], y, numbers, mode="clip"))


def _pool(x, combine, initial):
    return lax.reduce_window(x, np.array(initial).astype(x.dtype), combine, (2, 2), (2, 2), "VALID")


def _max_pool(x):
    is_integer = jnp.issubdtype(x.dtype, jnp.integer)
    lowest = jnp.iinfo(x.dtype).min if is_integer else x.dtype != bool and -np.inf
    return _pool(x, lax.max, lowest)


def _max_pool_gradient(x, y, i):
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise TypeError("only floats have this gradient")
    return jax.vjp(_max_pool, x)[1](y[:4, :4])


# Functions of two matrices of the type, and a vector of int32.
FAMILIES = {
    "Arithmetic": _binary("add sub mul div rem pow max min nextafter")
    | _unary("neg abs sign floor ceil round is_finite"),
    "Comparisons and bits": _binary("eq ne lt le bitwise_and bitwise_or bitwise_xor")
    | _binary("shift_left shift_right_arithmetic shift_right_logical")
    | _unary("bitwise_not population_count clz")
    | {"select": lambda x, y, i: lax.select(np.eye(8, dtype=bool), x, y)}
    | {"reduce_precision": lambda x, y, i: lax.reduce_precision(x, 3, 2)},
    "Functions": _unary("exp expm1 log log1p sqrt rsqrt cbrt logistic sin cos tan tanh erf")
    | _binary("atan2"),
    "Moving data": {
        "convert to f32": lambda x, y, i: lax.convert_element_type(jnp.real(x), "float32"),
        "convert from i32": lambda x, y, i: lax.convert_element_type(i, x.dtype),
        "transpose": lambda x, y, i: x.T,
        "rev": lambda x, y, i: lax.rev(x, (1,)),
        "concatenate": lambda x, y, i: lax.concatenate([x, y], 1),
        "pad": lambda x, y, i: lax.pad(x, y[0, 0], [(1, 1, 0), (0, 0, 0)]),
        "dynamic_slice": lambda x, y, i: lax.dynamic_slice_in_dim(x, i[0], 2),
        "dynamic_update_slice": lambda x, y, i: lax.dynamic_update_slice_in_dim(x, y[:2], i[0], 0),
        "gather": lambda x, y, i: jnp.take(x, i, 0, mode="clip"),
    }
    | _scatters("scatter scatter_add scatter_mul scatter_max"),
    "Reductions and sorts": _reductions("reduce_sum reduce_prod reduce_max reduce_and")
    | _unary("cumsum cumprod cummax sort")
    | {
        "argmax": lambda x, y, i: lax.argmax(x, 1, "int32"),
        "top_k": lambda x, y, i: lax.top_k(x, 2),
        "sum pool": lambda x, y, i: _pool(x, lax.add, 0),
        "max pool": lambda x, y, i: _max_pool(x),
        "max pool's gradient": _max_pool_gradient,
    },
    "Products and linear algebra": _binary("dot")
    | {
        "conv": lambda x, y, i: lax.conv(x[None, None], y[None, None, :3, :3], (1, 1), "SAME"),
        "fft": lambda x, y, i: lax.fft(x, "FFT" if jnp.iscomplexobj(x) else "RFFT", (8,)),
        "triangular_solve": lambda x, y, i: lax.linalg.triangular_solve(x, y),
    }
    | {"cholesky": lambda x, y, i: lax.linalg.cholesky(x, symmetrize_input=False)}
    | {"eigh": lambda x, y, i: lax.linalg.eigh(x, symmetrize_input=False)}
    | _unary("lu qr svd eig schur hessenberg tridiagonal", lax.linalg)
    | {"spsolve": lambda x, y, i: spsolve(x[0], i, jnp.append(i, 8), y[0])},
}


# JAX traces these, and refuses them only as it lowers them.
_REFUSED_LATE = {
    "erf": ["float8_e4m3fn"],
    "qr": ["float8_e4m3fn", "float16", "bfloat16"],
    "argmax": ["complex64", "complex128"],
}


def _arguments(dtype):
    return *[jax.ShapeDtypeStruct((8, 8), dtype)] * 2, jax.ShapeDtypeStruct((8,), "int32")


def _is_defined(name, fn, dtype):
    if dtype in _REFUSED_LATE.get(name, ()):
        return False
    try:
        jax.eval_shape(fn, *_arguments(dtype))
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True


def _mark(steps):
    if any(step.kind == "host" for step in steps):
        return "H"
    if any(step.ai_cpu_ops for step in steps):
        return "A"
    return "VND"[min(sum(step.kind == "call" for step in steps), 2)]


def _marks(name, fn):
    """All the types share one compile. A step's source tells which of them it serves."""

    def on_each(arguments):
        return [jax.named_scope(f"<{key}>")(fn)(*each) for key, each in arguments.items()]

    defined = {key: _arguments(t) for key, t in DTYPES.items() if _is_defined(name, fn, t)}
    steps = jax_npu.explain(on_each, defined)._rows
    marks = {key: _mark([step for step in steps if f"<{key}>" in step.source]) for key in defined}
    return [marks.get(key, "") for key in DTYPES]


def _operators():
    yield "## The library's operators\n"
    yield "The aclnn operators that the plugin can call, and the types that it may give them.\n"
    yield "| Operator | On the AI Cores | On the AI CPU | Greatest rank | Needs CANN |"
    yield "| --- | --- | --- | --: | --- |"
    keys = {np.dtype(dtype): key for key, dtype in DTYPES.items()}
    for name, spec in sorted(OPERATORS.items()):
        is_slow = {keys[t.numpy]: spec.engine_for(t) is Engine.AI_CPU for t in spec.types}
        cells = [" ".join(k for k in DTYPES if is_slow.get(k) is slow) for slow in (False, True)]
        yield f"| {' | '.join([name, *cells, str(spec.max_rank), spec.since or ''])} |"


def page():
    """Fusion must be off."""
    lines = [INTRODUCTION]
    with jax.enable_x64():
        for title, family in FAMILIES.items():
            rows = [["Op", *DTYPES], ["---", *[":-:"] * len(DTYPES)]]
            rows += [[name, *_marks(name, fn)] for name, fn in family.items()]
            lines += [f"## {title}\n", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, *_operators(), ""])


if __name__ == "__main__":
    os.environ["JAX_NPU_FUSION"] = "off"
    PAGE.write_text(page())
