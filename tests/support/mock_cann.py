"""Installations of CANN in the vendor's layouts, whose libraries forward to the simulator."""

import platform
import re
import subprocess

from jax_npu._src.driver import SIMULATOR
from support.declarations import FUNCTIONS, OPERATORS

# The simulator is opened, not linked: dlsym would find every symbol of a linked library.
_PROLOGUE = f"""
#include <dlfcn.h>
static void* simulator;
__attribute__((constructor)) static void load(void) {{
  simulator = dlopen("{SIMULATOR}", RTLD_NOW);
  int (*configure)(const char*, const char*) = dlsym(simulator, "npusimConfigure");
  CONFIGURE
}}
#define FORWARD(name) \\
  static void* find_##name(void) {{ return dlsym(simulator, #name); }} \\
  void name(void) __attribute__((ifunc("find_" #name)));
"""
_MUST_NOT_LOAD = (
    "#include <stdlib.h>\n__attribute__((constructor)) static void load(void) { abort(); }"
)

_COLLECTIVES = [name for name in FUNCTIONS if name.startswith("Hccl")]
_DESCRIPTORS = [
    name for name in FUNCTIONS if name.startswith(("aclCreate", "aclDestroy", "aclSet"))
]
_RUNTIME = [name for name in FUNCTIONS if name not in _COLLECTIVES + _DESCRIPTORS]
_OPERATORS = list(OPERATORS)
TRANSFORMER = [name for name in OPERATORS if re.search("Attention|Rotary|GroupedMatmul", name)]
_OTHERS = [name for name in OPERATORS if name not in TRANSFORMER]

# The symbols of each library. None marks one that is installed but superseded.
SINGLE = {"ascendcl": _RUNTIME, "nnopbase": _DESCRIPTORS, "opapi": _OPERATORS, "hccl": _COLLECTIVES}
SPLIT = {
    "acl_rt": _RUNTIME,
    "nnopbase": _DESCRIPTORS,
    "opapi_math": _OTHERS[::2],
    "opapi_nn": _OTHERS[1::2],
    "opapi_transformer": TRANSFORMER,
    "hcomm": [name for name in _COLLECTIVES if "Comm" in name],
    "hccl": [name for name in _COLLECTIVES if "Comm" not in name],
    "ascendcl": None,
    "opapi": None,
}


def _source(names, without, config):
    if names is None:
        return _MUST_NOT_LOAD
    kept = [name for name in names if name not in without]
    kept += [f"{name}GetWorkspaceSize" for name in kept if name in OPERATORS]
    calls = "".join(f'configure("{name}", "{value}");' for name, value in config.items())
    return _PROLOGUE.replace("CONFIGURE", calls) + "".join(f"FORWARD({name})\n" for name in kept)


def install(home, version, layout, without=(), **config):
    """`config` sets the simulator in every process that loads the installation."""
    (home / "lib64").mkdir(parents=True)
    for library, names in layout.items():
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", f"lib64/lib{library}.so"]
        source = _source(names, without, config)
        subprocess.run(command, input=source, text=True, cwd=home, check=True)
    if "acl_rt" in layout:
        path, text = home / "share/info/runtime/version.info", f"Version={version}\n"
    else:
        path = home / f"{platform.machine()}-linux/ascend_toolkit_install.info"
        text = f"package_name=Ascend-cann-toolkit\nversion={version}\ninnerversion=V100R001\n"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    return home
