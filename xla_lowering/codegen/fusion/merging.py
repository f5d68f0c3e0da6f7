"""Which statements share a loop nest, and which nests a kernel."""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable, Iterator, Sequence

from xla_lowering.codegen.fusion.coalesce import Load, Policy, Step, coalesce
from xla_lowering.codegen.fusion.costs import Costs
from xla_lowering.codegen.fusion.group import Domain
from xla_lowering.codegen.fusion.statements import OVERWRITING, Statement
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value


def separate_steps(graph: Graph, statements: dict[Value, Statement], costs: Costs) -> list[Step]:
    steps, needed = [], set(graph.results)
    for node in reversed(graph.nodes):
        if node not in needed:
            continue
        if statement := statements.get(node):
            needs = [*statement.reads, *node.operands[: node.op == "put"]]
            cost = statement.cost + costs.access * len(statement.reads)
            load = Load(statement.domain, cost, are_puts=node.op == "put")
            steps.append(Step([node], needs, load, [statement]))
        else:
            steps.append(Step([node], node.operands))
        needed.update(steps[-1].needs)
    steps.reverse()

    # What saves a piece of an array must not be put off until that array has been overwritten.
    savers: dict[Value, list[Value]] = collections.defaultdict(list)
    for step in steps:
        (node,) = step.makes
        if node.op in OVERWRITING:
            step.needs = [*step.needs, *savers[node.operands[0].base]]
        elif step.statements and step.statements[0].is_urgent:
            savers[node.operands[0].base].append(node)
    return steps


def _common_domain(a: Load, b: Load, costs: Costs) -> Domain | None:
    plain, other = sorted((a, b), key=lambda load: load.domain.columns)
    domain = other.domain
    if plain.domain == domain:
        return domain
    if plain.domain.columns > 1:
        return None
    if plain.domain.size == domain.rows:  # What is done once a row must not dominate.
        cheap = domain.across or plain.cost * costs.once_a_row <= other.cost * max(
            domain.columns, 16
        )
        return domain if cheap or domain.rows < 8 else None
    return domain if plain.domain.size == domain.size and not domain.across else None


class _IntoNests(Policy):
    """A statement can read from its nest only what was computed at the same point or row."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._last_reader: dict[tuple[Value, int], Value] = {}

    def joined(self, step: Step, own: Load, other: Load, makes: Container[Value]) -> Load | None:
        (statement,) = step.statements
        domain, cost = _common_domain(own, other, self._costs), own.cost + other.cost
        if domain is None or cost > self._costs.most or own.are_puts != other.are_puts:
            return None
        if own.are_puts and any(x in makes for x in step.needs):
            return None  # A put visits its updates, not its result.
        at_hand: set[tuple] = {()}
        if not domain.across and statement.domain.size == domain.size:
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
            if x.size >= size >= self._costs.least_shared:
                if (x, size) in self._last_reader:
                    yield self._last_reader[x, size]
                self._last_reader[x, size] = statement.value

    def may_go_early(self, step: Step, other: Load) -> bool:
        # The price is to store it, so it must be stored anyway or be small.
        return step.statements[0].is_stored or step.makes[0].size < other.domain.size


def into_nests(steps: Sequence[Step], costs: Costs) -> list[Step]:
    nests = []
    for bunch in coalesce(steps, _IntoNests(costs)):
        makes = [step.makes[0] for step in bunch.steps]
        needs = [x for step in bunch.steps for x in step.needs if x not in bunch.makes]
        statements = [statement for step in bunch.steps for statement in step.statements]
        nests.append(Step(makes, needs, bunch.load, statements))
    return nests


class _IntoKernels(Policy):
    """Small nests run one after another on one core, for the price of one launch."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._latest: Sequence[Value] = ()

    def joined(self, step: Step, own: Load, other: Load, makes: Container[Value]) -> Load | None:
        if any(x.op == "put" and x.operands[0] in makes for x in step.makes):
            return None  # Its array must be in place when the kernel starts.
        if max(own.cost * own.domain.size, other.cost * other.domain.size) > self._costs.small:
            return None
        whole = Load(Domain(1), own.cost + other.cost, own.nests + other.nests)
        fits = whole.cost <= self._costs.most and whole.nests <= self._costs.most_nests
        return whole if fits else None

    def siblings(self, step: Step) -> Iterable[Value]:
        previous = self._latest
        if step.load and step.load.cost * step.load.domain.size <= self._costs.small:
            self._latest = step.makes[:1]
        return previous


def into_kernels(nests: Sequence[Step], costs: Costs, is_in_loop: bool) -> list[Sequence[Step]]:
    # Outside loops each nest is a kernel: it runs once, and alone it is likelier to be cached.
    if costs.most_nests == 1 or not is_in_loop:
        return [[nest] for nest in nests]
    return [bunch.steps for bunch in coalesce(nests, _IntoKernels(costs))]
