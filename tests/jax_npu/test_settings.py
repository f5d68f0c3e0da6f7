import re
from pathlib import Path

import pytest

from jax_npu._src import settings

GiB = 1 << 30
SPELLINGS = [
    ("DRIVER", "cann", ["CANN", " Cann ", '"cann"']),
    ("DRIVER", "sim", ["SIM", "Simulator"]),
    ("FUSION", "auto", ["AUTO", "", " ", "''"]),
    ("FUSION", "on", ["ON", "1", "True", "yes"]),
    ("FUSION", "off", ["OFF", "0", "FALSE", "No", "' off '", "off\r\n"]),
    ("GRAPHS", "off", ["0", "false"]),
    ("HOST_FALLBACK", "allow", ["Allow", "1"]),
    ("HOST_FALLBACK", "error", ["ERROR", "off"]),
    ("VERIFY", True, ["1", "ON", "true"]),
    ("VERIFY", False, ["0", "Off", "no"]),
    ("SIM_MEMORY", 8 * GiB, ["8GB", "8G", "8gib", "8 GB", "8Gi", "8192m", "8.0g", str(8 * GiB)]),
    ("SIM_MEMORY", GiB // 2, ["0.5GiB", ".5G", "524288 kB"]),
    ("SIM_MEMORY", 1024 * GiB, ["1TB"]),
    ("SIM_MEMORY", 1000, ["1000B"]),
    ("SIM_DEVICES", 8, [" 8", "08", '"8"']),
    ("SIM_CHIP", "Ascend910B3", ["910B3", "ascend910b3", "Ascend 910B3", "ASCEND_910B3", "910b-3"]),
    ("SIM_CHIP", "Ascend910B1", ["910b", "Huawei Ascend 910B"]),
    ("SIM_CHIP", "Ascend910B4-1", ["910b4-1"]),
    ("SIM_CHIP", "Ascend910_9391", ["910_9391", "ascend910-9391"]),
    ("SIM_CHIP", "Ascend310P3", ["310p3", "ascend 310P3"]),
    ("SIM_CHIP", "Prototype", ["Prototype"]),
    ("DUMP", Path.home() / "My Dumps", ["~/My Dumps", '"~/My Dumps" ']),
]
WRONG = {
    "DRIVER": ["1", "gpu"],
    "FUSION": ["2", "of", "'on", "on off"],
    "GRAPHS": ["auto"],
    "HOST_FALLBACK": ["never"],
    "VERIFY": ["2"],
    "SIM_MEMORY": ["0", "0GB", "GB", "1.5", "8iB", "8PB", "1.2.3G", "nan", "9" * 5000, "9999999T"],
    "SIM_DEVICES": ["0", "65", "1.5", "true"],
    "SIM_CHIP": ["910B3,910B4"],
}


@pytest.mark.parametrize(("name", "value", "spellings"), SPELLINGS)
def test_a_setting_is_taken_as_typed(monkeypatch, name, value, spellings):
    for typed in spellings:
        monkeypatch.setenv(f"JAX_NPU_{name}", typed)
        assert getattr(settings.settings.__wrapped__(), name.lower()) == value, typed


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_setting_is_named(monkeypatch, name):
    for typed in ["-1", "8 bytes", "1e99", *WRONG[name]]:
        monkeypatch.setenv(f"JAX_NPU_{name}", typed)
        with pytest.raises(ValueError, match=re.escape(f"JAX_NPU_{name} is {typed!r}; it must be")):
            settings.settings.__wrapped__()


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("JAX_NPU_FUSOIN", "Did you mean JAX_NPU_FUSION?"),
        ("JAX_NPU_DEVICES", "Did you mean JAX_NPU_SIM_DEVICES?"),
        ("jax_npu_verify", "Did you mean JAX_NPU_VERIFY?"),
        ("JAX_NPU_XYZZY", "The settings are JAX_NPU_DRIVER, JAX_NPU_FUSION"),
    ],
)
def test_a_misspelt_variable_is_noticed(monkeypatch, name, hint):
    assert not settings.ignored_variables()
    monkeypatch.setenv(name, "1")
    (sentence,) = settings.ignored_variables()
    assert sentence.startswith(f"{name} is not a setting") and hint in sentence


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(re.findall(r"(?m)^\| `(JAX_NPU_\w+)`", manual)) == set(settings._FIELDS)
