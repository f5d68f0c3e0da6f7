"""Runs JAX's own tests, unchanged, with the NPU as the default device."""

import collections
import fnmatch
import functools
import importlib
import json
import re
import sys
import unittest
from pathlib import Path

import jax
import runner
from jax.experimental.compilation_cache import compilation_cache
from runner import Outcome, Suite

# Every file of tests/ is run but these.
_LEFT_OUT = {
    "are for CUDA, ROCm or TPU": """
        cudnn_fusion experimental_rnn fused_attention_stablehlo gpu_memory_flags magma_linalg
        mock_gpu* mosaic mosaic/* multiprocess_gpu pgle scaled_matmul_stablehlo unary_ops_accuracy
        pallas/*gpu* pallas/tpu_* pallas/triton_* pallas/einshape* pallas/export_back_compat_*
        pallas/fus* pallas/pallas_error_handling pallas/pallas_lowering_* pallas/pallas_shape_poly
        pallas/pipelining/*
    """,
    "test no computation": """
        absl_cpp_logging api_util config custom_partitioning_sharding_rule deprecation
        distributed* documentation_coverage hardware_utils hypothesis_test_util jax_to_ir
        lazy_loader local_wheel_smoke logging lru_cache mesh_utils monitoring package_structure
        pallas/pallas_cost_estimate pretty_printer roofline sourcemap tree_util util version
        warnings_util xla_bridge xla_interpreter
    """,
    "start servers or a cluster": "multiprocess/* profiler",
}


def _files(tests):
    paths = sorted(tests.rglob("*_test.py"))
    names = [path.relative_to(tests).as_posix().removesuffix("_test.py") for path in paths]
    patterns = " ".join(_LEFT_OUT.values()).split()
    return [name for name in names if not any(fnmatch.fnmatch(name, each) for each in patterns)]


def _run_as(platform, test):
    """Runs a test on the default device, which JAX's test utilities take for a `platform`."""
    jax.config.update("jax_test_dut", platform)
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)  # A suite sets up the test's class and module.
    return result


def run_test(platform, test):
    result = _run_as(platform, test)
    if result.skipped and platform != "cpu":
        compilation_cache.reset_cache()  # A skip in `setUp` leaves what `tearDown` would undo.
        result = _run_as("cpu", test)
    if not result.wasSuccessful():
        return Outcome("failed", "\n".join(text for _, text in result.errors + result.failures))
    return Outcome("skipped", result.skipped[0][1]) if result.skipped else Outcome("passed")


def load(path, run):
    """Returns a function for each test of a file, which gives that test to `run`."""
    from absl import flags

    # A file makes or skips some tests as it is imported. These are to be the CPU's.
    sys.argv = [str(path), "--jax_test_dut=cpu"]
    sys.path.insert(0, str(path.parent))
    # The wheel lacks some of the tests' utilities, and the checkout has them.
    checkout = next(each for each in path.parents if each.name == "tests").parent
    for package in ("jax._src", "jax._src.pallas"):
        importlib.import_module(package).__path__.append(str(checkout / package.replace(".", "/")))
    module = importlib.import_module(path.stem)
    flags.FLAGS.mark_as_parsed()
    return {
        f"{type(test).__name__}.{test._testMethodName}": functools.partial(run, test)
        for cases in unittest.defaultTestLoader.loadTestsFromModule(module)
        for test in cases
    }


def _run_file(name, path, options):
    """The outcomes here, by `file:test`, and which of the tests that do not pass do on the CPU."""
    # A file gets as many cards as it asks for CPU devices.
    request = re.search(r"^jtu.request_cpu_devices\((\d+)\)", path.read_text(), re.MULTILINE)
    on_npu = Suite(
        name,
        functools.partial(load, path, functools.partial(run_test, "npu")),
        runner.npu_environment(options.fusion)
        | {"JAX_NPU_SIM_DEVICES": request[1] if request else "1"},
        options.results / f"fusion-{options.fusion}" / f"{name}.jsonl",
    )
    on_cpu = Suite(
        f"{name} on the CPU",
        functools.partial(load, path, functools.partial(run_test, "cpu")),
        {"JAX_PLATFORMS": "cpu"},
        options.results / "cpu" / f"{name}.jsonl",
    )
    choose, again = runner.selection(options), runner.rerun_policy(options)
    outcomes = runner.run(on_npu, choose, options.timeout, again)
    others = [test for test, outcome in outcomes.items() if outcome.status != "passed"]
    choose = lambda names: sorted(set(names).intersection(others))
    baseline = runner.run(on_cpu, choose, options.timeout) if others else {}
    return (
        {f"{name}:{test}": outcome for test, outcome in outcomes.items()},
        [f"{name}:{test}" for test, outcome in baseline.items() if outcome.status == "passed"],
        len(json.loads(on_npu.journal.with_suffix(".names").read_text())),
    )


def _summary(counts):
    return (
        f"{runner.share(counts['passed'], counts['passed'] + counts['failed'])} pass. "
        f"{counts['apart']} more name their platforms. {counts['crashed']} crash or hang. "
        f"{counts['ran']:,} of {counts['tests']:,} were run."
    )


def main():
    parser = runner.argument_parser(__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the installed version of JAX")
    parser.add_argument("files", nargs="*", help="in its tests/, less '_test.py' (default: all)")
    options = parser.parse_intermixed_args()
    tests = options.checkout.resolve() / "tests"
    names = [name.removesuffix(".py").removesuffix("_test") for name in options.files]
    paths = {name: tests / f"{name}_test.py" for name in names or _files(tests) or ["lax"]}
    for path in paths.values():
        if not path.is_file():
            parser.error(f"there is no {path}")

    total, passed, failures, apart = collections.Counter(), [], {}, {}
    for name, path in paths.items():
        try:
            outcomes, misses, size = _run_file(name, path, options)
        except runner.LoadError as error:
            failures[name] = Outcome("failed", str(error))
            continue
        passes = [test for test, outcome in outcomes.items() if outcome.status == "passed"]
        named = [test for test in misses if runner.cause_of("other_platforms", test)]
        passed += passes
        apart |= {test: outcomes[test] for test in named}
        failures |= {test: outcomes[test] for test in misses if test not in named}
        counts = collections.Counter(
            tests=size,
            ran=len(outcomes),
            passed=len(passes),
            failed=len(misses) - len(named),
            apart=len(named),
            crashed=sum(each.status in ("crashed", "hung") for each in outcomes.values()),
        )
        total += counts
        print(f"{name}: {_summary(counts)}", flush=True)
    print("Tests that name their platforms:")
    runner.explain_failures("other_platforms", passed, apart, options.verbose)
    print("Failures:")
    unexpected = runner.explain_failures("jax_tests", passed, failures, options.verbose)
    print(f"Total of {len(paths)} files: {_summary(total)} {unexpected} have no known cause.")
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
