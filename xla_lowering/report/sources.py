"""A step's source, as a reader wants it."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from xla_lowering.provenance import INTERPRETED

# What JAX adds to a name for each transformation, loop and inner function.
_JITTED = re.compile(r"\bp?jit\([^()/]*\)/")
_TRANSFORMED = re.compile(r"\b(?:jvp|transpose|vmap)\(([^()]*)\)")
_MERGED = re.compile(r"(?<=[a-z]);(?:jit\(|while/).*")  # XLA joins the names of ops that it merges.
_CAUSE = re.compile(rf"({INTERPRETED}\[[^\]]*\])\[[^\]]*\]")
_PLUMBING = re.compile(
    r"while|body|cond|branch_\d+_fun|closed_call|checkpoint|remat\d*|rematted_computation|"
    r"shard_map|custom_[jv][vj]p_call|"
)


class Origin(NamedTuple):
    line: str  # "model.py:12", or "" if the program does not tell.
    scope: str  # Of modules and `jax.named_scope`, with * for the number of a layer.
    op: str


@functools.lru_cache(4096)
def origin_of(source: str) -> Origin:
    source = _CAUSE.sub(r"\1", source)
    name, _, line = source.rpartition(" at ") if " at " in source else (source, "", "")
    name = _JITTED.sub("", _MERGED.sub("", name))
    while (plainer := _TRANSFORMED.sub(r"\1", name)) != name:
        name = plainer
    *scopes, op = name.split("/")
    kept = dict.fromkeys(scope for scope in scopes if not _PLUMBING.fullmatch(scope))
    return Origin(line, re.sub(r"(?<=[_.])\d+\b", "*", "/".join(kept)), op)
