"""Runs JAX's portable Pallas tests, with their `interpret=True` ignored.

The whole is the tests that pass on the CPU, where all are interpreted.
"""

import collections
import functools
import sys
from pathlib import Path
from unittest import mock

import jax_tests
import runner
from runner import Suite

_FILES = "pallas", "ops", "indexing", "pallas_vmap"
_COMPILED = "compiled"


def _run_compiled(test):
    """The detail of a pass is what became of its kernels. It is empty if there was none."""
    from jax_npu._src import compiler
    from jax_npu._src.jax_internals import pallas
    from xla_lowering.codegen.pallas import Pallas
    from xla_lowering.codegen.refusal import Refusal

    usual_obstacle, usual_outcome, fates = pallas._obstacle, Pallas._outcome, []

    def obstacle(ctx, params):
        interpret = params["interpret"] is not True and params["interpret"]
        if cause := usual_obstacle(ctx, params | {"interpret": interpret}):
            fates.append(cause)
        return cause

    def outcome(self, call):
        found = usual_outcome(self, call)
        fates.append(str(found) if isinstance(found, Refusal) else _COMPILED)
        return found

    with (
        mock.patch.object(pallas, "_obstacle", obstacle),
        mock.patch.object(Pallas, "_outcome", outcome),
        mock.patch.object(compiler, "_announce_interpreted"),  # JAX's tests fail on a warning.
    ):
        result = jax_tests.run_test("cpu", test)
    fate = min(fates, key=lambda fate: fate == _COMPILED, default="")
    return result._replace(detail=fate) if result.status == "passed" else result


def _run_file(name, options):
    path = options.checkout.resolve() / "tests" / "pallas" / f"{name}_test.py"

    def suite(folder, run, environment):
        journal = options.results / "pallas" / folder / f"{name}.jsonl"
        load = functools.partial(jax_tests.load, path, run)
        return Suite(f"{name} on the {folder.upper()}", load, environment, journal)

    on_cpu = suite("cpu", functools.partial(jax_tests.run_test, "cpu"), {"JAX_PLATFORMS": "cpu"})
    on_npu = suite("npu", _run_compiled, runner.npu_environment(options.fusion))
    baseline = runner.run(on_cpu, runner.selection(options), options.timeout)
    passes = [test for test, outcome in baseline.items() if outcome.status == "passed"]
    outcomes = runner.run(on_npu, lambda _: passes, options.timeout, runner.rerun_policy(options))
    return {f"{name}:{test}": outcome for test, outcome in outcomes.items()}


def main():
    parser = runner.argument_parser(__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the installed version of JAX")
    parser.set_defaults(fusion="on")
    options, outcomes = parser.parse_args(), {}
    for name in _FILES:
        outcomes |= _run_file(name, options)
    failures = {test: each for test, each in outcomes.items() if each.status != "passed"}
    passed = [test for test in outcomes if test not in failures]
    fates = collections.Counter(filter(None, (outcomes[test].detail for test in passed)))
    for fate, count in fates.most_common():
        print(f"{count:6} {fate}")
    unexpected = runner.explain_failures("jax_pallas_tests", passed, failures, options.verbose)
    print(
        f"{runner.share(len(passed), len(outcomes))} pass. Of those that run a kernel, "
        f"{runner.share(fates[_COMPILED], fates.total())} have all of theirs compiled."
    )
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
