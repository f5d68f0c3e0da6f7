"""With `auto`, a card keeps a kernel only if it passes its trial. These are flawed on purpose."""

import json
import re

import numpy as np
import pytest
from flawed_cann import WITHOUT_THE_EXTRA, cann, settings_for
from support import random, run_python

from jax_npu._src.trials.samples import difference
from jax_npu._src.trials.trial import Trial

GOOD, HUGE = 100, 1 << 22
# By the length of the array. See flawed_compiler.sh.
FLAWS = {
    101: "is wrong: in result 0, element 100 is",  # It leaves the last one out.
    102: r"is wrong: in result 0, element \d+ is 0.0, not nan",
    103: "is wrong",  # Only if the result is put over the input.
    104: "is wrong",  # By three parts in ten thousand.
    105: r"is slower: [\d,.]+ us against [\d,.]+ us",
    106: "wrote outside its results",
    107: "crashed",
    108: "gave no answer in 3 s",
}
PROGRAM = """
import json, sys
import jax, numpy as np, jax_npu
from jax_npu._src.info import info
from jax_npu._src.trials import process

process._KERNEL_PATIENCE = 3
{preamble}
def f(xs):
    return [abs(x) * 3 - 1 for x in xs]

xs = [np.linspace(-9, 9, n, dtype="float32") for n in {lengths}]
report = jax_npu.explain(f, xs)
xs = [x for x in xs if x.size < {most_run}]
for actual, expected in zip(jax.jit(f, donate_argnums=0)(jax.device_put(xs)), f(xs)):
    np.testing.assert_allclose(actual, expected, atol=1e-5)
targeted = jax_npu.explain(f, xs, target="Ascend910B")
print(json.dumps([report.listing(), targeted.listing(), info()]))
"""
NO_WORKER = "sys.executable = '/bin/false'"


class Run:
    def __init__(self, home, lengths, preamble="", most_run=HUGE, **env):
        code = WITHOUT_THE_EXTRA + PROGRAM.format(
            lengths=lengths, preamble=preamble, most_run=most_run
        )
        result = run_python(code, **settings_for(home, home / "cache"), **env)
        assert result.returncode == 0, result.stderr
        self.report, self.targeted, self.info = json.loads(result.stdout)
        self.fused = [int(n) for n in re.findall(r"(?m)^fused\S* +f32\[(\d+)\]", self.report)]
        self.refusals = re.findall(r"(?m)^not fused: .*?:\d+: (.*)", self.report)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return cann(tmp_path_factory.mktemp("trials") / "cann")


@pytest.fixture(scope="module")
def first(home):
    return Run(home, [*FLAWS, HUGE, GOOD])


def test_each_flaw_costs_only_its_own_group(first):
    assert first.fused == [GOOD]
    for flaw in FLAWS.values():
        assert any(re.match(f"on the card, the kernel {flaw}", x) for x in first.refusals), flaw
    assert "it could not be checked: the card is full" in first.refusals
    assert "each new kernel is checked" in first.info


def test_a_plan_for_a_target_follows_no_verdict(first):
    assert "not fused" not in first.targeted and "aclnn" not in first.targeted


def test_verdicts_are_kept_but_not_a_full_card(home, first):
    again = Run(home, [*FLAWS, HUGE, GOOD], NO_WORKER)
    assert again.fused == [GOOD]
    (new,) = set(again.refusals) - set(first.refusals)
    assert new.startswith("it could not be checked: a worker could not start")
    assert len(again.refusals) == len(first.refusals)


@pytest.mark.parametrize(
    "change",
    [
        "from jax_npu._src import driver; driver.configure_simulator(chip='Ascend910B2')",
        "from jax_npu._src.installation import Installation; Installation.name = 'CANN 9.1'",
    ],
    ids=["chip", "CANN"],
)
def test_a_verdict_is_for_one_chip_and_release(home, first, change):
    assert Run(home, [GOOD], f"{NO_WORKER}; {change}").fused == []


def test_on_checks_nothing(home):
    assert Run(home, [101], NO_WORKER, most_run=0, JAX_NPU_FUSION="on").fused == [101]


def test_a_deterministic_run_follows_no_verdict(home, first):
    run = Run(home, [GOOD], JAX_NPU_DETERMINISTIC="on")
    assert not run.fused and "nothing is fused: JAX_NPU_DETERMINISTIC is on" in run.report


def test_a_deterministic_run_drops_no_kernel_for_a_slow_compiler(home):
    preamble = "from xla_lowering.codegen.bisheng.bishengir import Bishengir as B; "
    preamble += "B.find = lambda find=B.find: B(find().program, find().hivmc, patience=0)"
    with pytest.raises(AssertionError, match=r"took more than 0 s\. JAX_NPU_DETERMINISTIC is on"):
        Run(home, [99], preamble, JAX_NPU_DETERMINISTIC="on", JAX_NPU_FUSION="on")


def test_a_fault_on_the_card(tmp_path):
    home = cann(tmp_path / "cann", fail_call="a running kernel", fail_in=1)
    (refusal,) = Run(home, [GOOD], most_run=0).refusals
    assert refusal.startswith("on the card, the kernel failed: ")


def test_without_hivmc_a_card_runs_unfused_and_says_so(tmp_path):
    run = Run(cann(tmp_path / "cann", tools=["bishengir-compile"]), [GOOD])
    assert not run.fused and re.search("nothing is fused: .*hivmc", run.report)
    assert re.search(r"fusion +off \(.*hivmc", run.info)


def test_a_sum_that_cancels_may_differ_as_much_as_its_twin_does():
    trial, expected = Trial(*[None] * len(Trial._fields))._replace(coarsest="f32"), random(9)
    actual = expected + np.float32(1e-3) * (np.arange(9) == 4)
    assert difference(trial, actual, expected).startswith("element 4 is")
    assert difference(trial, actual, expected, [expected + np.float32(1e-4)])
    assert not difference(trial, actual, expected, [expected - np.float32(1e-3)])
