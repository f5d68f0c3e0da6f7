"""Which statements share a nest of loops."""

from __future__ import annotations

import collections
from collections.abc import Container, Iterator, Sequence

from xla_lowering.codegen.fusion.coalesce import Kind, Load, Policy, Step, coalesce
from xla_lowering.codegen.fusion.group import SCATTERS, Domain
from xla_lowering.codegen.fusion.policy import MOST_INSTRUCTIONS, is_lookup
from xla_lowering.codegen.fusion.statements import Statement
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value

_KINDS: dict[str, Kind] = {"scan": "scan"}
_KINDS |= dict.fromkeys(SCATTERS, "scatter")


def separate_steps(graph: Graph, statements: dict[Value, Statement]) -> list[Step]:
    steps, needed = [], set(graph.results)
    for node in reversed(graph.nodes):
        if node not in needed:
            continue
        if statement := statements.get(node):
            needs = [*statement.reads, *node.operands[: node.op in SCATTERS]]
            kind = "lookup" if is_lookup(node) else _KINDS.get(node.op)
            load = Load(statement.domain, statement.cost, kind)
            steps.append(Step([node], needs, load, [statement]))
        else:
            steps.append(Step([node], node.operands))
        needed.update(steps[-1].needs)
    steps.reverse()

    # What saves a piece of an array must not be put off until that array has been overwritten.
    savers: dict[Value, list[Value]] = collections.defaultdict(list)
    for step in steps:
        (node,) = step.makes
        if node.op in SCATTERS:
            step.needs = [*step.needs, *savers[node.operands[0].base]]
        elif step.statements and step.statements[0].is_urgent:
            savers[node.operands[0].base].append(node)
    return steps


def _common_domain(a: Load, b: Load) -> Domain | None:
    plain, other = sorted((a, b), key=lambda load: load.domain.columns)
    domain = other.domain
    if plain.domain[:2] == domain[:2]:
        return domain._replace(across=plain.domain.across and domain.across)
    if plain.domain.columns > 1:
        return None
    if plain.domain.size == domain.rows:  # What is done once a row must not dominate.
        cheap = domain.across or plain.cost <= other.cost * max(domain.columns, 16)
        return domain if cheap or domain.rows < 8 else None
    return domain if plain.domain.size == domain.size and not domain.across else None


class _IntoNests(Policy):
    """A statement can read from its nest only what was computed at the same point or row."""

    def __init__(self) -> None:
        self._last_reader: dict[tuple[Value, int], Value] = {}

    def joined(self, step: Step, own: Load, other: Load, makes: Container[Value]) -> Load | None:
        (statement,) = step.statements
        domain, cost = _common_domain(own, other), own.cost + other.cost
        if domain is None or cost > MOST_INSTRUCTIONS or own.kind != other.kind:
            return None
        if own.kind == "scan" or (own.kind and any(x in makes for x in step.needs)):
            return None  # A scatter visits its updates, not its result.
        at_hand: set[tuple] = {()}
        if statement.domain.size == domain.size:
            at_hand.add((Layout((domain.rows, domain.columns), (1, 0)).collapsed(),))
        for x, paths in statement.reads.items():
            for path in paths if x in makes else ():
                if path not in at_hand or (path and x.size != domain.rows):
                    return None
        return own._replace(domain=domain, cost=cost)

    def siblings(self, step: Step) -> Iterator[Value]:
        (statement,) = step.statements
        size = statement.domain.size
        for x in statement.reads:
            if 2 * x.size > size:
                if (x, size) in self._last_reader:
                    yield self._last_reader[x, size]
                self._last_reader[x, size] = statement.value

    def may_go_early(self, step: Step, other: Load) -> bool:
        # The price is to store it, so it must be stored anyway or be small.
        return step.statements[0].is_stored or step.makes[0].size < other.domain.size


def into_nests(steps: Sequence[Step]) -> list[Step]:
    nests = []
    for bunch in coalesce(steps, _IntoNests()):
        makes = [step.makes[0] for step in bunch.steps]
        needs = [x for step in bunch.steps for x in step.needs if x not in bunch.makes]
        statements = [statement for step in bunch.steps for statement in step.statements]
        nests.append(Step(makes, needs, bunch.load, statements))
    return nests
