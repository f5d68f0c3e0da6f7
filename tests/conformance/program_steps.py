"""The steps of a random program. Each takes the builder and a term, and returns new terms."""

import math
import random

import jax
import jax.numpy as jnp
from jax import lax
from program_builder import DTYPES, MOST_ELEMENTS, Builder, Term, exact_limit, random_shape

STEPS = []


def step(weight, rank=0):
    """Registers a step, which needs a term of at least that rank."""

    def register(function):
        STEPS.extend([(function, rank)] * weight)
        return function

    return register


def grow(builder, seed):
    builder.rng = rng = random.Random(seed)
    function, rank = rng.choice(STEPS)
    x = builder.pick(lambda term: term.ndim >= rank)
    if x is None or rng.random() < 0.04:
        x = builder.fresh(rng, (3,) * rank + random_shape(rng)[rank:], rng.choice(DTYPES))
    results = function(builder, x)
    results = [results] if isinstance(results, Term) else results
    builder.terms += [term for term in results if term.array.size <= MOST_ELEMENTS]


def _some_axes(rng, x):
    return tuple(sorted(rng.sample(range(x.ndim), rng.randint(1, x.ndim))))


def _with_extent(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@step(9)
def arithmetic(b, x):
    y = b.like(x.shape, x.dtype)
    x, y = b.rng.sample([x, y], 2)
    if x.dtype == bool:
        return Term(b.rng.choice([jnp.logical_and, jnp.logical_or, lax.ne])(x.array, y.array))
    if not x.is_float:
        ops = [lax.add, lax.sub, lax.mul, lax.max, lax.min, lax.div, lax.rem] * 2
        ops += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
        ops += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
        op = b.rng.choice(ops)
        if op in (lax.div, lax.rem):  # XLA:CPU dies if it folds a constant divided by zero.
            return Term(op(lax.optimization_barrier(x.array), y.array))
        return Term(op(x.array, y.array))
    op = b.rng.choice([lax.add, lax.sub, lax.mul, lax.max, lax.min])
    if op in (lax.max, lax.min):
        return Term(op(x.array, y.array), max(x.bound, y.bound))
    limit = math.isqrt(exact_limit(x.dtype)) if op is lax.mul else exact_limit(x.dtype) // 2
    x, y = x.within(limit), y.within(limit)
    bound = x.bound * y.bound if op is lax.mul else x.bound + y.bound
    operands = x.array, y.array
    if op is lax.mul and (x.is_mask or y.is_mask):
        # We select, as XLA's simplifier does. The reference runs without that, so would keep a NaN.
        operands = lax.optimization_barrier(operands)
    return Term(op(*operands), bound, x.signed_zeros and y.signed_zeros)


@step(3)
def unary(b, x):
    if x.dtype == bool:
        return Term(~x.array)
    if not x.is_float:
        ops = [jnp.negative, jnp.abs, jnp.sign, jnp.invert, lax.population_count, lax.clz]
        return Term(b.rng.choice(ops)(x.array))
    if b.rng.random() < 0.2:
        return Term(jnp.nan_to_num(x.array, nan=1, posinf=2, neginf=-2), max(x.bound, 2))
    op = b.rng.choice([lax.neg, lax.abs, lax.floor, lax.ceil, lax.round, jnp.round, lax.sign])
    return x.moved(op(x.array))


@step(2)
def rounded_function(b, x):
    """Whole numbers are too few for a result to lie so near a tie that it rounds both ways."""
    ops = [jnp.tanh, jnp.sin, jnp.cos, jnp.exp, jnp.log1p, jnp.sqrt, lax.erf, jax.nn.sigmoid]
    op = b.rng.choice([*ops, lambda x: 1 / (x * x + 1), lambda x: lax.rsqrt(abs(x) + 1)])
    return Term(jnp.round(op(x.astype("float32").within(4).array) * 4.3), 256)


@step(4)
def compare_and_select(b, x):
    op = b.rng.choice([jnp.equal, jnp.not_equal, jnp.less, jnp.less_equal, jnp.greater])
    mask, y = op(x.array, b.like(x.shape, x.dtype).array), b.like(x.shape, x.dtype)
    return [Term(mask), x.moved(jnp.where(mask, x.array, y.array), y)]


@step(3)
def convert(b, x):
    return x.astype(b.rng.choice(DTYPES))


@step(1)
def bitcast(b, x):
    if x.is_float or x.dtype == bool:  # The bits of a NaN are not defined.
        x = x.astype("int32")
    dtype = b.rng.choice(["int8", "uint8", "int16", "uint32", "int32", "uint64"])
    ratio = jnp.dtype(dtype).itemsize // x.dtype.itemsize
    fits = ratio <= 1 or x.shape[-1:] == (ratio,)
    return Term(lax.bitcast_convert_type(x.array, dtype)) if fits else []


@step(3, rank=2)
def transpose(b, x):
    return x.moved(x.array.transpose(b.rng.sample(range(x.ndim), x.ndim)))


@step(3, rank=1)
def reshape(b, x):
    size, shape = x.array.size, []
    for _ in range(b.rng.randint(0, 3) if size else 0):
        shape.append(b.rng.choice([n for n in range(1, 40) if size % n == 0]))
        size //= shape[-1]
    shape.insert(b.rng.randint(0, len(shape)), size)
    return x.moved(x.array.reshape(shape))


@step(3, rank=1)
def slice_(b, x):
    starts = [b.rng.choice([0, 0, min(n, 1), n // 2]) for n in x.shape]
    limits = [
        b.rng.choice([n, n, b.rng.randint(min(s + 1, n), n)]) for s, n in zip(starts, x.shape)
    ]
    strides = [b.rng.choice([1, 1, 1, 2, 3]) for _ in x.shape]
    return x.moved(lax.slice(x.array, starts, limits, strides))


@step(2, rank=1)
def reverse(b, x):
    return x.moved(lax.rev(x.array, _some_axes(b.rng, x)))


@step(2)
def broadcast(b, x):
    axis, extent = b.rng.randint(0, x.ndim), b.rng.choice([1, 2, 3, 8, 19, 130])
    shape = (*x.shape[:axis], extent, *x.shape[axis:])
    return x.moved(jnp.broadcast_to(jnp.expand_dims(x.array, axis), shape))


@step(3, rank=1)
def concatenate(b, x):
    axis = b.rng.randrange(x.ndim)
    extents = [b.rng.choice([1, 2, 5, x.shape[axis]]) for _ in range(b.rng.randint(1, 3))]
    parts = [x, *(b.like(_with_extent(x.shape, axis, n), x.dtype) for n in extents)]
    b.rng.shuffle(parts)
    return x.moved(lax.concatenate([part.array for part in parts], axis), *parts)


@step(2, rank=1)
def pad(b, x):
    def edge(extent):
        return b.rng.choice([0, 0, 1, 2, 9, -min(extent // 2, 2)])

    fill, edges = (
        b.like((), x.dtype),
        [(edge(n), edge(n), b.rng.choice([0, 0, 0, 1, 2])) for n in x.shape],
    )
    return x.moved(lax.pad(x.array, fill.array, edges), fill)


def _reduced(b, x, axes):
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype == bool:
        return Term(b.rng.choice([jnp.any, jnp.all, lax.reduce_xor])(x.array, axes))
    if not x.is_float:
        ops = [lax.reduce_sum, lax.reduce_max, lax.reduce_min] * 2
        ops += [lax.reduce_prod, lax.reduce_and, lax.reduce_or, lax.reduce_xor]
        return Term(b.rng.choice(ops)(x.array, axes))
    if b.rng.random() < 0.4 and count:
        return Term(b.rng.choice([lax.reduce_max, lax.reduce_min])(x.array, axes), x.bound)
    x = x if count * 4 <= exact_limit(x.dtype) else x.astype("float32")
    x = x.within(exact_limit(x.dtype) // max(count, 1))
    return Term(lax.reduce_sum(x.array, axes), x.bound * count)


@step(4, rank=1)
def reduce(b, x):
    return _reduced(b, x, _some_axes(b.rng, x))


@step(3, rank=1)
def normalise(b, x):
    """A reduction that is spread back over its operand, as in softmax."""
    axes = _some_axes(b.rng, x) if b.rng.random() < 0.5 else (x.ndim - 1,)
    reduced = _reduced(b, x, axes)
    spread = reduced.moved(jnp.broadcast_to(jnp.expand_dims(reduced.array, axes), x.shape))
    x = x.astype(spread.dtype)
    if x.dtype == bool:
        return [reduced, Term(x.array ^ spread.array)]
    if x.is_float:
        x, spread = (term.within(exact_limit(x.dtype) // 2) for term in (x, spread))
    return [reduced, Term(x.array - spread.array, x.bound + spread.bound)]


@step(2, rank=1)
def arg_reduce(b, x):
    axis, op = b.rng.randrange(x.ndim), b.rng.choice([lax.argmin, lax.argmax])
    return Term(op(x.array, axis, "int32")) if x.shape[axis] else []


@step(1, rank=1)
def cumulative(b, x):
    axis, reverse = b.rng.randrange(x.ndim), b.rng.random() < 0.3
    if x.is_float and b.rng.random() < 0.5:
        return Term(lax.cummax(x.array, axis, reverse), x.bound)
    x = x.astype("float32" if x.is_float else "int32").within(4)
    return Term(lax.cumsum(x.array, axis, reverse), x.bound * max(x.shape[axis], 1))


@step(1, rank=1)
def sort(b, x):
    return Term(jnp.sort(x.array, b.rng.randrange(x.ndim)), x.bound)


@step(1, rank=1)
def matmul(b, x):
    if not x.array.size:  # Without its simplifier, XLA:CPU dies on an empty product.
        return []
    x = x.astype("float32" if x.is_float else "int32").within(4)
    y = b.like((x.shape[-1], b.rng.choice([1, 3, 8])), x.dtype).within(4)
    # XLA drops a product with a constant zero, NaN or not.
    finite = [jnp.nan_to_num(term.array, posinf=1, neginf=-1) for term in (x, y)]
    return Term(jnp.matmul(*finite, precision="highest"), 16 * x.shape[-1])


@step(3, rank=1)
def take(b, x):
    axis = b.rng.randrange(x.ndim)
    if not x.array.size:
        return []
    if b.rng.random() < 0.3:
        index = b.indices(_with_extent(x.shape, axis, b.rng.choice([1, 3])), x.shape[axis])
        return x.moved(jnp.take_along_axis(x.array, index, axis, mode="clip"))
    index = b.indices(b.rng.choice([(), (1,), (5,), (2, 3), (37,)]), x.shape[axis])
    mode = b.rng.choice(["clip", "fill", "wrap"])
    return x.moved(jnp.take(x.array, index, axis, mode=mode))


@step(1)
def one_hot(b, x):
    depth, dtype = b.rng.choice([1, 3, 10]), b.rng.choice(["float32", "int32", "bfloat16"])
    axis = b.rng.randint(0, x.ndim)
    return Term(jax.nn.one_hot(x.astype("int32").array, depth, dtype=dtype, axis=axis), 1)


@step(4, rank=1)
def dynamic_slice(b, x):
    sizes = [b.rng.choice([n, n, min(n, 1), b.rng.randint(min(n, 1), n)]) for n in x.shape]
    starts = [b.indices((), n).astype("int32") for n in x.shape]
    if b.rng.random() < 0.4:
        return x.moved(lax.dynamic_slice(x.array, starts, sizes))
    update = b.like(sizes, x.dtype)
    return x.moved(lax.dynamic_update_slice(x.array, update.array, starts), update)


@step(1, rank=1)
def scatter(b, x):
    if not x.array.size or x.dtype == bool:
        return []
    axis = b.rng.randrange(x.ndim)
    x, updates = x.within(4), b.like(_with_extent(x.shape, axis, 6), x.dtype).within(4)
    at = x.array.at[(slice(None),) * axis + (b.indices((6,), x.shape[axis]),)]
    op = b.rng.choice([at.add, at.max, at.min])
    return Term(op(updates.array, mode=b.rng.choice(["drop", "clip"])), 28)


def _region(b, carries, *others):
    """Grows a few steps from the terms around and those given, and returns new carries."""
    inner = Builder([*b.terms[-3:], *others, *carries], b.fresh, b.depth + 1)
    for _ in range(b.rng.randint(1, 4)):
        grow(inner, b.rng.getrandbits(32))
    if b.rng.random() < 0.3:  # A swap of carries must not be done in place.
        inner.terms += carries
    return [inner.like(c.shape, c.dtype).within(4).array for c in carries]


@step(3)
def control_flow(b, x):
    if b.depth > 1:
        return []
    first = [term.within(4) for term in [x, b.like(x.shape, x.dtype), b.pick()]]
    first = [term.array for term in first[: b.rng.randint(1, 3)]]

    def body(arrays, *others):
        return _region(b, [Term(array, 4) for array in arrays], *others)

    count = b.like((), "int32").array % 4
    match b.rng.choice(["counted", "counted", "while", "scan", "switch"]):
        case "counted":
            limit = b.rng.choice([count, jnp.int32(3)])
            last = lax.fori_loop(jnp.int32(0), limit, lambda i, xs: body(xs, Term(i)), first)
        case "while":
            _, last = lax.while_loop(
                lambda s: s[0] > 0, lambda s: (s[0] // 2, body(s[1])), (count, first)
            )
        case "scan":
            rows, reverse = b.like((3, *x.shape[1:]), x.dtype), b.rng.random() < 0.5

            def visit(arrays, row):
                following = body(arrays, rows.moved(row))
                return following, b.rng.choice([arrays[0], following[-1]])

            last, stacked = lax.scan(visit, first, rows.array, reverse=reverse)
            last = [*last, stacked]
        case _:
            last = lax.switch(
                count, [lambda xs: body(xs), lambda xs: xs, lambda xs: body(xs)], first
            )
    return [Term(array, 4) for array in last]
