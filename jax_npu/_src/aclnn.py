"""`jax_npu.ops.aclnn`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jax_npu._src.custom import arguments, signatures
from jax_npu._src.custom.call import Call, types_of


def aclnn(
    name: str,
    result_shape_dtypes: Any,
    *,
    input_output_aliases: Mapping[int, int] | None = None,
    reference: Callable[..., Any] | None = None,
    signature: str | None = None,
    vmap_method: str | None = None,
) -> Callable[..., Any]:
    """A function that calls an aclnn operator, of CANN or of a custom package.

    It takes the parameters of `<name>GetWorkspaceSize`, less the last two, in their order: arrays,
    lists of arrays, numbers, sequences of integers or booleans, strings, dtypes, and None for what
    is optional. Each `...` stands for the next result, and the other results go last.

    Args:
      name: Such as "aclnnRmsNorm".
      result_shape_dtypes: An object with `shape` and `dtype`, or a sequence of them. One that is
        itself a sequence is a list of tensors. The function returns the same structure.
      input_output_aliases: From the position of each argument that the operator changes in place
        to that of the result which it becomes. Such a result has no place among the arguments.
      reference: A JAX function of the same arguments, less each `...`, with the same results. It
        runs on other platforms and where the operator is absent, and it gives the derivative.
      signature: The parameters in C, for an operator that no installed header declares.
      vmap_method: As in `jax.ffi.ffi_call`.
    """
    from jax_npu._src import jax_internals  # `import jax_npu` must work on any JAX.

    if not isinstance(name, str) or not re.fullmatch(r"aclnn\w+(?<!GetWorkspaceSize)", name, re.A):
        raise ValueError(f"{name!r} is not the name of an operator, such as 'aclnnRmsNorm'")
    is_one = not isinstance(result_shape_dtypes, list | tuple)
    results = arguments.number_results([result_shape_dtypes] if is_one else result_shape_dtypes)
    shapes, structure = jax.tree.flatten(result_shape_dtypes, lambda x: x is None)
    described = all(hasattr(x, "shape") and hasattr(x, "dtype") for x in shapes)
    if not shapes or not described or len(shapes) != len(jax.tree.leaves(results)) // 2:
        raise TypeError(f"{name} needs results with a shape and a dtype: {result_shape_dtypes!r}")
    parsed = None if signature is None else signatures.parse(name, signature)
    in_place = dict(input_output_aliases or {})
    fresh = [each for i, each in enumerate(results) if i not in in_place.values()]

    def call(*args: Any) -> Any:
        given, arrays = arguments.part(name, args)
        arrays = list(map(jnp.asarray, arrays))
        for dtype in {x.dtype for x in (*arrays, *shapes)}:
            if arguments.acl_type(dtype) is None:
                raise TypeError(f"{name} cannot be passed a tensor of {dtype}")
        aliases = tuple(arguments.aliases_of(name, given, results, in_place))
        for before, after in ((types_of([arrays[i]]), types_of([shapes[j]])) for i, j in aliases):
            if before != after:
                raise ValueError(f"{name} cannot change {before} in place into {after}")
        whole = arguments.with_results(name, given, fresh)
        bound = Call(name, given, whole, aliases, parsed, reference)
        return jax.tree.unflatten(
            structure, jax_internals.bind_aclnn(bound, arrays, shapes, vmap_method)
        )

    return call
