"""Runs JAX's own tests, unchanged, with the NPU as the default device."""

import collections
import dataclasses
import functools
import importlib
import re
import sys
import unittest
from pathlib import Path

import runner
from runner import Outcome, Suite

DEFAULT_SUITES = [
    "lax",
    "lax_numpy",
    "lax_numpy_indexing",
    "lax_numpy_reducers",
    "lax_numpy_operators",
    "lax_control_flow",
    "lax_autodiff",
    "nn",
    "random",
    "linalg",
    "fft",
]


def _run_test(test):
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)  # A suite sets up the test's class and module.
    if not result.wasSuccessful():
        return Outcome("failed", "\n".join(text for _, text in result.errors + result.failures))
    return Outcome("skipped", result.skipped[0][1]) if result.skipped else Outcome("passed")


def _load(path, *flags):
    from absl import flags as absl_flags

    sys.argv = [str(path), *flags]
    sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    absl_flags.FLAGS.mark_as_parsed()
    return {
        f"{type(test).__name__}.{test._testMethodName}": functools.partial(_run_test, test)
        for cases in unittest.defaultTestLoader.loadTestsFromModule(module)
        for test in cases
    }


def _run_suite(name, path, options):
    """Prints how a suite fares, and returns its counts."""
    # A suite gets as many cards as it asks for CPU devices.
    request = re.search(r"^jtu.request_cpu_devices\((\d+)\)", path.read_text(), re.MULTILINE)
    on_npu = Suite(
        name,
        functools.partial(_load, path),
        runner.npu_environment(options.fusion)
        | {"JAX_NPU_SIM_DEVICES": request[1] if request else "1"},
        options.results / f"fusion-{options.fusion}" / f"{name}.jsonl",
    )
    on_cpu = Suite(
        f"{name} on the CPU",
        on_npu.load,
        {"JAX_PLATFORMS": "cpu"},
        options.results / "cpu" / f"{name}.jsonl",
    )
    # JAX skips some tests by the platform's name alone. Its own flag lifts those skips.
    unskipped = dataclasses.replace(
        on_npu,
        name=f"{name} with the CPU's skips",
        load=functools.partial(_load, path, "--jax_test_dut=cpu"),
        journal=on_npu.journal.with_stem(f"{name}-unskipped"),
    )

    wanted, again = runner.selection(options), runner.rerun_policy(options)
    outcomes = runner.run(on_npu, wanted, options.timeout, again)
    skipped = {test for test, outcome in outcomes.items() if outcome.status == "skipped"}
    lifted = runner.run(unskipped, skipped.__contains__, options.timeout, again) if skipped else {}
    outcomes |= lifted
    passed = {test for test, outcome in outcomes.items() if outcome.status == "passed"}
    baseline = runner.run(on_cpu, lambda t: wanted(t) and t not in passed, options.timeout)
    failures = {
        test: outcomes.get(test, Outcome("skipped", "the suite makes this test only on the CPU"))
        for test, outcome in baseline.items()
        if outcome.status == "passed"
    }

    counts = collections.Counter(
        tests=len(outcomes),
        passed=len(passed),
        failed=len(failures),
        unskipped=len(passed & skipped),
        crashed=sum(outcome.status in ("crashed", "hung") for outcome in outcomes.values()),
    )
    print(f"{name}: {_summary(counts)}")
    counts["unexpected"] = runner.explain_failures(name, passed, failures, options.verbose)
    sys.stdout.flush()
    return counts


def _summary(counts):
    """A test that JAX skips here and not on the CPU counts as a failure."""
    whole = counts["passed"] + counts["failed"]
    return (
        f"{runner.share(counts['passed'] - counts['unskipped'], whole)} pass, "
        f"out of {counts['tests']:,} in all. {counts['crashed']} crash or hang. "
        f"{counts['unskipped']} more are skipped by the platform's name, and pass if they are not."
    )


def main():
    parser = runner.argument_parser(__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the installed version of JAX")
    parser.add_argument(
        "suites", nargs="*", default=DEFAULT_SUITES, help="files in its tests/, less '_test.py'"
    )
    options = parser.parse_intermixed_args()
    names = [name.removesuffix(".py").removesuffix("_test") for name in options.suites]
    paths = {name: options.checkout.resolve() / "tests" / f"{name}_test.py" for name in names}
    for path in paths.values():
        if not path.is_file():
            parser.error(f"there is no {path}")
    total = sum((_run_suite(*each, options) for each in paths.items()), collections.Counter())
    print(f"Total: {_summary(total)} {total['unexpected']} failures have no known cause.")
    return 1 if total["unexpected"] else 0


if __name__ == "__main__":
    sys.exit(main())
