"""Host steps, and JAX_NPU_HOST_FALLBACK."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import npu, run_on

import jax_npu
from jax_npu._src import compiler
from jax_npu._src.settings import settings


@pytest.fixture
def set_policy(monkeypatch):
    def set_to(policy):
        monkeypatch.setenv("JAX_NPU_HOST_FALLBACK", policy)
        settings.cache_clear()

    monkeypatch.setattr(compiler, "_warned", set())
    yield set_to
    settings.cache_clear()


def eigenvalues(n):
    """Compiles anew, and checks the answer."""
    found = run_on(npu(), lambda a: jnp.linalg.eigvals(a), np.tri(n) * np.arange(n))
    np.testing.assert_allclose(np.sort(found), np.arange(n), atol=1e-5)


@pytest.mark.parametrize(("policy", "count"), [("", 1), ("warn", 1), ("allow", 0)])
def test_an_op_warns_once_at_most(set_policy, policy, count):
    set_policy(policy)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        eigenvalues(2)
        eigenvalues(3)
    assert sum("eig runs on the host" in str(each.message) for each in caught) == count


def test_error_refuses_a_host_step_and_nothing_else(set_policy):
    set_policy("error")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)eig runs on the host.*test_host.py"):
        eigenvalues(2)
    np.testing.assert_allclose(run_on(npu(), jnp.linalg.eigvalsh, np.eye(2)), [1, 1], rtol=1e-6)


def test_explain_lists_host_steps_whatever_the_policy(set_policy):
    set_policy("error")
    report = jax_npu.explain(lambda a: jnp.linalg.eigvals(a @ a), np.eye(3, dtype=np.float32))
    assert report.host_ops == ["eig"]
