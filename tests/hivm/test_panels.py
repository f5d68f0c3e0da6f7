"""The kernels of blocked linear algebra, through the vendor's compiler."""

import functools

import jax
import numpy as np
import pytest
from jax.lax import linalg
from support import check, random

from jax_npu import explain
from jax_npu._src import trials
from jax_npu._src.trials.samples import samples
from xla_lowering.codegen.generated import Generated
from xla_lowering.target import Target

cholesky = functools.partial(linalg.cholesky, symmetrize_input=False)


def solve(a, **form):
    return linalg.triangular_solve(a, a[..., :3] + 1, left_side=True, **form)


CASES = {
    "forward": (functools.partial(solve, lower=True), (2, 13, 13)),
    "backward": (functools.partial(solve, lower=True, transpose_a=True), (5, 5)),
    "forward on lanes": (functools.partial(solve, lower=True, unit_diagonal=True), (330, 3, 3)),
    "backward on lanes": (solve, (330, 4, 4)),
    "cholesky": (cholesky, (2, 7, 7)),
    "cholesky on lanes": (cholesky, (330, 3, 3)),
    "lu": (linalg.lu, (2, 9, 7)),
    "lu on lanes": (linalg.lu, (330, 4, 4)),
    "odd lu on lanes": (linalg.lu, (330, 3, 3)),
    "lu by columns": (linalg.lu, (1001, 6)),
}


@pytest.fixture
def panels(monkeypatch):
    """The kernels for panels that a plan launches."""
    kernels, launch = [], Generated.launch

    def recorded(kernel, operands):
        kernels.extend([kernel] * (kernel.group is None and kernel not in kernels))
        return launch(kernel, operands)

    monkeypatch.setattr(Generated, "launch", recorded)
    return kernels


@pytest.mark.parametrize("name", CASES)
def test_values_and_trials(card, panels, name):
    fn, shape = CASES[name]
    shift = 0 if fn is linalg.lu else 9 * np.eye(shape[-1], dtype=np.float32)
    check(fn, random(shape) + shift, tol=2e-5)
    assert panels and card.objection(panels[0]) is None


@pytest.mark.parametrize(
    "shape", [(3000, 3000), (5000, 40), (1024, 64, 64), (64, 128, 128), (99999, 13, 13)]
)
def test_the_largest_tiles_fit(card, panels, shape):
    def routines(a):
        square = a[..., : shape[-1], :]
        return linalg.lu(a), cholesky(square), linalg.triangular_solve(square, a)

    explain(routines, jax.ShapeDtypeStruct(shape, np.float32), target="Ascend910B3")
    card(panels)


def test_a_trial_of_cholesky_has_matrices_that_are_positive_definite(card, panels):
    explain(cholesky, jax.ShapeDtypeStruct((2, 64, 64), np.float32))
    trial = trials._trial(panels[0], *card(panels), Target())
    for sample in samples(trial)[:2]:
        assert np.isfinite(np.linalg.cholesky(*sample.inputs())).all()
