import collections
import dataclasses
import os
import zlib

import jax
import pytest
import support

from jax_npu._src import driver
from jax_npu._src.settings import settings
from jax_npu._src.toolchain import toolchain

os.environ.setdefault("JAX_NPU_HOST_FALLBACK", "allow")
os.environ.setdefault("JAX_NPU_VERIFY", "on")
os.environ.setdefault("JAX_NPU_SIM_DEVICES", "8")
_GIVEN_FUSION = os.environ.setdefault("JAX_NPU_FUSION", "auto")
jax.config.update("jax_num_cpu_devices", 8)
# XLA:CPU gives the expected answers, and would take a third of the tests' time to optimise them.
jax.config.update("jax_disable_most_optimizations", True)


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, metavar="N", help="only a fixed N cases of each test")
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="only a fixed Nth of all")
    parser.addoption("--delay", type=int, metavar="US", help="each task waits on its stream first")
    parser.addoption("--card-kernels", action="store_true", help="run them in the HIVM interpreter")


def pytest_configure(config):
    # The simulator runs a short task on the caller's thread, which would hide a missing wait.
    if delay := config.getoption("delay"):
        os.environ["TEST_DELAY_US"] = str(delay)
        driver.configure_simulator(delay_us=delay)


def _hash(item):
    return zlib.crc32(item.nodeid.encode())


def _drop(config, items, dropped):
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_collection_modifyitems(config, items):
    _drop(config, items, {item for item in items if _hash(item) % config.getoption("one_in")})
    if (count := config.getoption("sample")) is None:
        return
    cases = collections.defaultdict(list)
    for item in sorted(items, key=_hash):
        if not item.get_closest_marker("never_sampled"):
            cases[item.nodeid.partition("[")[0]].append(item)
    _drop(config, items, {item for each in cases.values() for item in each[count:]})


@pytest.fixture(scope="session")
def _session_card(request):
    if not request.config.getoption("card_kernels"):
        yield None
        return
    from support.card_kernels import card_kernels

    with card_kernels() as card:
        yield card


@pytest.fixture(autouse=True)
def _no_scalar_routine(_session_card):
    yield
    if _session_card:
        _session_card.assert_no_scalar_routine()


def _set_fusion(mode):
    if mode == os.environ["JAX_NPU_FUSION"]:
        return
    os.environ["JAX_NPU_FUSION"] = mode
    settings.cache_clear()
    toolchain.cache_clear()
    jax.clear_caches()


@pytest.fixture(scope="module", params=["on", "off"])
def fusion(request):
    """Runs a test in both fusion modes."""
    _set_fusion(request.param)
    yield request.param
    _set_fusion(_GIVEN_FUSION)


def _only(mode):
    previous = os.environ["JAX_NPU_FUSION"]
    _set_fusion(mode)
    yield
    _set_fusion(previous)


@pytest.fixture(autouse=True)
def _default_fusion(request):
    """The mode that `fusion` sets lasts for its module, whose other tests must not inherit it."""
    if "fusion" in request.fixturenames:
        yield
    else:
        yield from _only(_GIVEN_FUSION)


@pytest.fixture
def fused():
    yield from _only("on")


@pytest.fixture
def unfused():
    yield from _only("off")


@pytest.fixture
def careful_cpu(monkeypatch):
    """For the few cases that XLA:CPU's older code generator gets wrong."""
    monkeypatch.setattr(support, "QUICK_CPU", {})


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def on_npu():
    """Makes the NPU the default device."""
    with jax.default_device(jax.devices("npu")[0]):
        yield


@pytest.fixture
def without(monkeypatch):
    """A function that makes the compiler do without some operators, named less their prefix."""

    def hide(*names):
        lacking = dataclasses.replace(driver.load(), missing=frozenset(f"aclnn{x}" for x in names))
        monkeypatch.setattr(driver, "load", lambda: lacking)
        jax.clear_caches()

    yield hide
    jax.clear_caches()
