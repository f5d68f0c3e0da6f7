"""A mock installation of CANN whose compiler is flawed_compiler.sh."""

import shutil
from pathlib import Path

from support.mock_cann import SINGLE, install

# A script starts with this, or it would prefer the real compiler.
WITHOUT_THE_EXTRA = """
import importlib.metadata

def without_the_extra(name, find=importlib.metadata.distribution):
    return find(name.replace("ascendnpu-ir", "absent"))

importlib.metadata.distribution = without_the_extra
"""


def cann(folder, version="9.0.0", tools=("bishengir-compile", "hivmc"), **config):
    """Its tasks are slow to start, as a card's are beside so little work."""
    home = install(folder, version, SINGLE, **{"delay_us": 100, "memory": 24 << 20} | config)
    (home / "tools/bishengir/bin").mkdir(parents=True)
    for tool in tools:
        shutil.copy(
            Path(__file__).with_name("flawed_compiler.sh"), home / "tools/bishengir/bin" / tool
        )
    return home


def settings_for(home, cache):
    return {"JAX_NPU_DRIVER": "cann", "ASCEND_HOME_PATH": str(home), "XDG_CACHE_HOME": str(cache)}
