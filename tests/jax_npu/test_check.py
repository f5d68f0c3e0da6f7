import os
import subprocess
import sys

import numpy as np
import pytest
from support.declarations import OPERATORS
from support.faulty_cases import catalogue

from jax_npu._src.check.case import compare
from jax_npu._src.check.cases import all_cases
from jax_npu._src.check.command import check


def test_every_declared_operator_has_a_case(unfused):
    # The first type of each program comes first, which is nearly enough.
    cases = all_cases()
    assert len({case.name for case in cases}) == len(cases)
    firsts = list({case.title: case for case in reversed(cases)}.values())
    uncalled = set(OPERATORS)
    for case in firsts + cases:
        uncalled -= set(case.kernels()) if uncalled else set()
    assert not uncalled


def test_the_run_outlives_a_fault_a_crash_and_a_hang(tmp_path):
    assert not check(tmp_path / "report", catalogue=catalogue, patience=5)
    report = (tmp_path / "report").read_text()
    for line in (
        "fusion off: 1 of 5 cases match XLA:CPU",
        "fusion on: 4 of 5 cases match XLA:CPU",
        "aclnnExp failed with CANN error 500000",
        "the process died with status 9",
        "no answer in 5 s",
        "of 8 elements differ; at [",
        "simulator (no hardware is used)",
    ):
        assert line in report


@pytest.mark.parametrize(
    ("arguments", "settings", "status", "message"),
    [
        (["--only", "^(exp|sum) float32"], {}, 0, "fusion on: 2 of 2 cases match XLA:CPU"),
        (["--only", "no such case"], {}, 1, "error: no case has a name that matches"),
        (["--report", "no/folder"], {}, 1, "error: [Errno 2] No such file"),
        ([], {"JAX_NPU_DRIVER": "cann", "ASCEND_HOME_PATH": "."}, 1, "which has no folder lib64"),
    ],
)
def test_the_command(tmp_path, arguments, settings, status, message):
    command = [sys.executable, "-m", "jax_npu", "check", *arguments]
    environment = os.environ | settings
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == status
    assert message in result.stdout + result.stderr
    if status == 0:
        assert message in (tmp_path / "jax-npu-check.txt").read_text()


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        ([np.nan, np.inf, -np.inf, 1.00001], [np.nan, np.inf, -np.inf, 1], True),
        ([1.001], [1], False),
        ([0], [np.nan], False),
        ([np.nan], [0], False),
        ([3e38], [np.inf], False),
        ([-np.inf], [np.inf], False),
        ([1, 1], [1], False),
    ],
)
def test_comparison(actual, expected, matches):
    assert (not compare(np.float32(actual), np.float32(expected), 1).failure) == matches
