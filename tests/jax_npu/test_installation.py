"""JAX_NPU_DRIVER=cann, on mock installations."""

import os
import textwrap
from pathlib import Path

import pytest
from support import run_python
from support.mock_cann import SINGLE, SPLIT, TRANSFORMER, install

from jax_npu._src import driver
from jax_npu._src.installation import Installation

PROLOGUE = f"""
import ctypes, os, sys, threading
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import jax, jax.numpy as jnp, numpy as np, pytest
from jax import lax
import jax_npu
from jax_npu._src import driver
from support import check, random

driver._start_simulator()
driver.configure_simulator(devices=4)
acl = ctypes.CDLL(str(driver.SIMULATOR))
"""
KERNEL_CALLS = [
    "aclrtBinaryLoadFromData",
    "aclrtGetHardwareSyncAddr",
    "aclrtLaunchKernelWithHostArgs",
]


def run(code, **env):
    result = run_python(PROLOGUE + textwrap.dedent(code), JAX_NPU_DRIVER="cann", **env)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """No real installation is seen, and what `export` sets is undone."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("ASCEND_")}
    for name in os.environ.keys() - kept.keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    yield
    for name in [name for name in os.environ if name.startswith("ASCEND_")]:
        del os.environ[name]


@pytest.fixture(scope="module")
def cann9(tmp_path_factory):
    return str(install(tmp_path_factory.mktemp("cann"), "9.0.0", SPLIT))


@pytest.mark.parametrize(
    ("folder", "version", "layout", "without"),
    [
        ("ascend-toolkit/latest", "8.1.RC1", SINGLE, ["aclnnLeftShift", "aclnnRightShift"]),
        ("cann", "8.5.0", SPLIT, ["aclnnLeftShift"]),
    ],
)
def test_an_older_release_in_a_standard_folder(tmp_path, folder, version, layout, without):
    home = install(
        tmp_path / "Ascend" / folder, version, layout, [*without, "aclnnTan", *KERNEL_CALLS]
    )
    result = run(f"""
        assert jax.default_backend() == "npu"
        assert "driver CANN {version}, fusion off" in jax.devices()[0].client.platform_version
        assert os.environ["ASCEND_OPP_PATH"] == "{home}/opp"
        check(lambda a, b: jnp.tanh(a @ b).sum(0), random((5, 7)), random((7, 3)), tol=1e-2)
        check(lambda: jax.random.bits(jax.random.key(0), (9,)))

        def shifts(x, n):
            kinds = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
            return [shift(x, n) for shift in kinds]

        with jax.enable_x64():
            for dtype in (np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64):
                check(shifts, random(72, dtype), np.arange(-2, 70).astype(dtype))
        with pytest.raises(Exception, match="aclnnTan, which CANN {version} lacks"):
            jnp.tan(np.ones(3))
    """)
    assert result.stderr.count(f"CANN 8.5 and 9, and this is CANN {version}") == (version < "8.5")


@pytest.mark.parametrize(
    ("version", "release"),
    [("8.0.RC3.alpha003", (8, 0)), ("8.10.0", (8, 10)), ("10.0.0-beta.1", (10, 0)), ("dev", None)],
)
def test_a_release_is_two_numbers(tmp_path, version, release):
    assert Installation(install(tmp_path, version, {})).release == release


def test_the_process_is_shared_with_another_user_of_cann(cann9):
    # It does first what torch_npu does: initialises CANN, picks a card, and asks for saturation.
    run(
        """
        def context():
            value = ctypes.c_void_p()
            assert acl.aclrtGetCurrentContext(ctypes.byref(value)) == 0
            return value.value

        assert (acl.aclInit(None), acl.aclrtSetDevice(1), acl.aclrtSetDeviceSatMode(0)) == (0, 0, 0)
        theirs = context()
        assert [device.id for device in jax.devices()] == [0, 1]
        assert context() == theirs

        x = np.float32([1, 0, -1])
        for device in jax.devices():
            quotient = jax.jit(lambda x: x / (x - x))(jax.device_put(x, device))
            np.testing.assert_array_equal(quotient, [np.inf, np.nan, -np.inf])
            del quotient
            jax.clear_caches()
            assert context() == theirs
        mode = ctypes.c_int(-1)
        assert (acl.aclrtGetDeviceSatMode(ctypes.byref(mode)), mode.value) == (0, 0)

        def work(device):  # A new thread has no context.
            sums.append(float(jax.device_put(x, device).sum() + 1))

        sums = []
        threads = [threading.Thread(target=work, args=[device]) for device in jax.devices() * 2]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert sums == [1] * 4
        """,
        ASCEND_HOME_PATH=cann9,
        ASCEND_RT_VISIBLE_DEVICES="1,3",
    )


def test_no_visible_device(cann9):
    run(
        """
        for _ in range(2):  # The second must not find the CPU.
            with pytest.raises(RuntimeError, match="207004: ASCEND_RT_VISIBLE_DEVICES must"):
                jax.devices()
        """,
        ASCEND_HOME_PATH=cann9,
        ASCEND_RT_VISIBLE_DEVICES="2,1",
    )


def test_the_variable_wins_over_the_standard_folders(tmp_path, monkeypatch, cann9):
    for folder in ("ascend-toolkit/latest", "cann"):
        (tmp_path / "Ascend" / folder / "lib64").mkdir(parents=True)
        assert Installation.find().home == tmp_path / "Ascend" / folder
    assert Installation.find().name == "CANN of an unknown version"
    monkeypatch.setenv("ASCEND_HOME_PATH", cann9)
    assert Installation.find().name == "CANN 9.0.0"


@pytest.mark.skipif(Path("/usr/local/Ascend").exists(), reason="CANN is installed here")
def test_the_transformer_library_is_optional(tmp_path, monkeypatch, cann9):
    layout = {name: each for name, each in SPLIT.items() if name != "opapi_transformer"}
    for home, missing in ((cann9, []), (install(tmp_path, "8.5.0", layout), TRANSFORMER)):
        monkeypatch.setenv("ASCEND_HOME_PATH", str(home))
        assert driver._load_cann().missing == set(missing)


def test_no_installation():
    with pytest.raises(RuntimeError, match=r"CANN is not in .*/usr/local/Ascend/cann.*DRIVER=sim"):
        Installation.find()


@pytest.mark.parametrize(
    ("layout", "without", "message"),
    [
        (None, [], "ASCEND_HOME_PATH is .*, which has no folder lib64"),
        (
            {name: SINGLE[name] for name in ("ascendcl", "nnopbase")},
            [],
            r"cannot load CANN 7\.0\.0 from .*libopapi\.so.*operator package",
        ),
        (SINGLE, ["aclSetTensorAddr"], r"CANN 7\.0\.0 in .* too old: it lacks aclSetTensorAddr$"),
    ],
)
def test_a_broken_installation(tmp_path, monkeypatch, layout, without, message):
    if layout:
        install(tmp_path, "7.0.0", layout, without)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=message):
        driver._load_cann()
