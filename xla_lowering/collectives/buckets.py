"""The order of the collectives, and which of them go as one.

XLA's partitioner leaves them in the order of a walk from the results. Here time is counted in
products: a sum comes as soon as its terms exist, and anything else just before it is needed.

Every process must choose alike, so nothing here may depend on the chip or on a setting.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Iterator

from xla_lowering.ir import ops
from xla_lowering.ir.graph import attribute, monoid_of
from xla_lowering.ir.matching import Finders, Match, Users, replacing
from xla_lowering.ir.spec.imported import EXCHANGES
from xla_lowering.ir.value import Type, Value, make_many

buckets = Finders()

_SUMS = frozenset({"all_reduce", "reduce_scatter"})
_COLLECTIVES = EXCHANGES | _SUMS
_SLOW = frozenset({"dot_general", "general_convolution", "while", "repeat"})
# In bytes. Below the first, a call's start costs more than the copies into a bucket and out.
_SMALL, _FULL = 4 << 20, 32 << 20


@dataclasses.dataclass
class _Bucket:
    members: list[Value]
    nbytes: int
    turn: int  # Among the collectives.


def _result(node: Value, index: int, users: Users) -> Value | None:
    return next((x for x in users[node] if x.attrs["index"] == index), None)


def _follows_a_collective(node: Value) -> bool:
    return node.operands[-1].op == "result" and node.operands[-1].operands[0].op in _COLLECTIVES


def _chain(first: Value, users: Users) -> list[Value]:
    """The collectives that hand the token on to each other, with no other effect between."""
    chain = [first]
    while (token := _result(chain[-1], 1, users)) is not None:
        if (following := users.only(token)) is None or following.op not in _COLLECTIVES:
            break
        chain.append(following)
    return chain


def _data(node: Value) -> tuple[Value, ...]:
    return node.operands[:-1] if node.op in _COLLECTIVES else node.operands


def _depths(users: Users) -> tuple[dict[Value, int], dict[Value, float]]:
    """How many products in a row come before each value, and before the one that first needs it."""
    ready: dict[Value, int] = {}
    for node in users.position:
        ready[node] = max(map(ready.__getitem__, _data(node)), default=0) + (node.op in _SLOW)
    due: dict[Value, float] = dict.fromkeys(ready, math.inf)
    for node in reversed(ready):
        if node.op in _SLOW:
            due[node] = ready[node] - 1
        elif node.op in _SUMS or (node.op in EXCHANGES and due[node] == math.inf):
            due[node] = ready[node]
        for x in _data(node):
            due[x] = min(due[x], due[node])
    return ready, due


def _kind(node: Value) -> Hashable:
    """Those of one kind can share a call."""
    monoid = node.op in _SUMS and (monoid_of(node.attrs["regions"][0]) or node)
    return node.op, node.operands[-2].dtype, node.attrs["groups"], monoid


def _in_buckets(chain: list[Value], users: Users) -> list[_Bucket]:
    ready, due = _depths(users)
    turns = {node: i for i, node in enumerate(sorted(chain, key=due.__getitem__))}
    needs: dict[Value, int] = {}  # A bit for the turn of each collective that it is made from.
    for node in users.position:
        needs[node] = 0
        for x in _data(node):
            needs[node] |= needs[x] | (1 << turns[x] if x in turns else 0)
    everything: list[_Bucket] = []
    filling: dict[Hashable, tuple[_Bucket, int]] = {}  # With the bits of its members.
    for node, turn in turns.items():
        # A bucket of sums waits for its last member, so it closes when one of them is needed.
        filling = {kind: each for kind, each in filling.items() if not needs[node] & each[1]}
        nbytes = max(node.operands[-2].nbytes, node.attrs["outputs"][0].nbytes)
        bucket, bits = filling.get(_kind(node), (None, 0))
        is_small = 0 < nbytes <= _SMALL
        fits = bucket and is_small and bucket.nbytes + nbytes <= _FULL
        if (
            bucket and node.op not in _SUMS
        ):  # It goes with its first member, so this must be able to.
            first = bucket.members[0]
            fits = fits and not needs[node] >> bucket.turn and ready[node] <= due[first]
        if bucket and fits:
            bucket.members.append(node)
            bucket.nbytes += nbytes
            bucket.turn = turn if node.op in _SUMS else bucket.turn
        else:
            everything.append(bucket := _Bucket([node], nbytes, turn))
            bits = 0
        if is_small:
            filling[_kind(node)] = bucket, bits | 1 << turn
    return sorted(everything, key=lambda bucket: bucket.turn)


def _as_one(members: list[Value], token: Value) -> tuple[list[Value], Value]:
    """The result of each, and the token."""
    first, attrs = members[0], dict(members[0].attrs)
    (*captures, x, _), (result, _) = first.operands, attrs.pop("outputs")
    if len(members) > 1:
        # Either side may have a leading axis that runs over the devices.
        takes = x.shape[:1] if first.op in ("reduce_scatter", "all_to_all") else ()
        gives = result.shape[:1] if first.op in ("all_gather", "all_to_all") else ()
        x = ops.concatenate([node.operands[-2].reshape(*takes, -1) for node in members], -1)
        result = Type(x.dtype, (*gives, x.shape[-1]))
    whole, token = make_many(first.op, [*captures, x, token], [result, token.type], **attrs)
    if len(members) == 1:
        return [whole], token
    parts, start = [], 0
    for shape in (node.attrs["outputs"][0].shape for node in members):
        end = start + math.prod(shape[len(gives) :])
        parts.append((whole[:, start:end] if gives else whole[start:end]).reshape(*shape))
        start = end
    return parts, token


@buckets(*_COLLECTIVES)
def regroup(first: Value, users: Users) -> Iterator[Match]:
    if _follows_a_collective(first) or len(chain := _chain(first, users)) == 1:
        return
    token = first.operands[-1]
    for bucket in _in_buckets(chain, users):
        parts, token = _as_one(bucket.members, token)
        for member, part in zip(bucket.members, parts):
            attribute([part, token], member.source)
            if (old := _result(member, 0, users)) is not None:
                yield replacing(old, part)
    if (last := _result(chain[-1], 1, users)) is not None:
        yield replacing(last, token)
