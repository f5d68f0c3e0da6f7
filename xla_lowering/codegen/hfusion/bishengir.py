"""The vendor's compiler, which turns HFusion into HIVM and has CANN's `hivmc` make a binary."""

from __future__ import annotations

import collections
import dataclasses
import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from xla_lowering.codegen.fusion.group import Code
from xla_lowering.codegen.hfusion.refusal import Mishap, Refusal

# Every 910B has the same instructions and buffers as this one, and at least its 40 vector cores.
_FLAGS = (
    "--enable-hfusion-compile=true",
    "--target=Ascend910B4",
    "--block-dim=40",
    "--disable-auto-cv-work-space-manage=true",
)
# It sizes its tiles by a count of on-chip buffers that can fall short. These are added, in turn.
_SPARE_BUFFERS = (0, 8, 40)
_SOURCE, _HIVM, _BINARY = "kernel.mlir", "module.hivm.opt.mlir", "kernel.o"


class NotInstalled(RuntimeError):
    pass


def _tool(name: str) -> Path | None:
    home = os.environ.get("ASCEND_HOME_PATH")
    found = shutil.which(name) or (home and shutil.which(f"{home}/tools/bishengir/bin/{name}"))
    return Path(found).absolute() if found else None


@dataclasses.dataclass(frozen=True)
class Bishengir:
    program: Path
    hivmc: Path | None  # Without it a kernel gets as far as HIVM, and its binary is empty.
    patience: float = 60  # Seconds, for one kernel.

    @staticmethod
    def find(for_running: bool) -> Bishengir:
        """The extra's if it is installed, since that release is the tested one, or else CANN's."""
        try:
            wheel = importlib.metadata.distribution("ascendnpu-ir")
            program = Path(str(wheel.locate_file("ascendnpuir/bin/bishengir-compile")))
        except importlib.metadata.PackageNotFoundError:
            if not (found := _tool("bishengir-compile")):
                raise NotInstalled(
                    "fused kernels for a card need Huawei's bishengir-compile, from CANN or from "
                    "pip install 'jax-npu[ascend]'"
                ) from None
            program = found
        if not (hivmc := _tool("hivmc")) and for_running:
            raise NotInstalled(
                "fused kernels for a card need CANN's hivmc, which is not on PATH. Source CANN's "
                "set_env.sh; a release that has no hivmc runs only unfused"
            )
        return Bishengir(program, hivmc)

    @property
    def identity(self) -> str:
        """All that a kernel depends on beside its source."""
        tools = [(path.resolve(), path.stat()) for path in (self.program, self.hivmc) if path]
        return repr([_FLAGS, *((str(p), stat.st_size, stat.st_mtime_ns) for p, stat in tools)])

    def compile(self, source: str) -> Code:
        try:
            with tempfile.TemporaryDirectory(prefix="jax-npu-") as folder:
                hivm = self.run(source, Path(folder))
                binary = Path(folder, _BINARY).read_bytes() if self.hivmc else b""
        except OSError as error:
            raise Mishap(f"bishengir-compile could not run: {error}") from None
        return Code(binary, *_entry(source, hivm), reloads=_reloads(hivm))

    def run(self, source: str, folder: Path) -> str:
        """The kernel in HIVM: tiled, with on-chip addresses and synchronisation."""
        (folder / _SOURCE).write_text(source)
        deadline = time.monotonic() + self.patience
        for spare in _SPARE_BUFFERS:
            flag = f"--hfusion-max-buffer-count-tuning={spare}"
            status, log = self._attempt(folder, flag, deadline)
            if "ub overflow" not in log:
                break
        if status < 0:
            kind = Mishap if status == -signal.SIGKILL else Refusal
            raise kind(f"bishengir-compile crashed: {signal.strsignal(-status)}")
        if not (folder / _HIVM).exists():
            raise Refusal(f"bishengir-compile refused it: {_first_error(log)}")
        if self.hivmc and (status or not (folder / _BINARY).exists()):
            raise Refusal(f"hivmc refused it: {_first_error(log)}")
        return (folder / _HIVM).read_text()

    def _attempt(self, folder: Path, flag: str, deadline: float) -> tuple[int, str]:
        with subprocess.Popen(
            [self.program, _SOURCE, *_FLAGS, flag, "--save-temps=.", "-o", _BINARY],
            cwd=folder,
            env=os.environ | {"BISHENG_INSTALL_PATH": str(self.hivmc.parent if self.hivmc else "")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,  # So that hivmc can be stopped with it.
        ) as process:
            try:
                log, _ = process.communicate(timeout=deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Mishap(f"bishengir-compile took more than {self.patience:g} s") from None
        return process.returncode, log.decode(errors="replace")


def _first_error(log: str) -> str:
    errors = re.findall(r"error: (?!Failed to run|External hivmc)([^!\n]*)", log)
    errors = errors or log.splitlines()[:1] or ["it gave no reason"]
    return f"{errors[0]:.160}"


def _entry(source: str, hivm: str) -> tuple[str, int]:
    """The kernel's symbol and blocks, if it takes what the runtime passes: inputs, then outputs."""
    parameters, results = source.splitlines()[0].split("->")
    expected = [f"input_idx<{i}>" for i in range(parameters.count("tensor<"))]
    expected += [f"output_idx<{i}>" for i in range(results.count("tensor<"))]
    match re.findall(r"func\.func @(\w+)\((.*)\) attributes (.*hacc\.entry.*<AIV>)", hivm):
        case [(symbol, taken, attributes)] if taken.count("%") == len(expected):
            if re.findall(r"\w+put_idx<\d+>", taken) == expected:
                blocks = re.search(r"hacc\.block_dim = (\d+)", attributes)  # Unless it is untiled.
                return symbol, int(blocks[1]) if blocks else 1
    raise Refusal("bishengir-compile did not make it one vector kernel of its inputs and outputs")


def _reloads(hivm: str) -> tuple[int, ...]:
    """The inputs that it loads in several places, once for each place after the first."""
    header, *lines = hivm[hivm.rindex("func.func", 0, hivm.index("hacc.entry")) :].splitlines()
    inputs = {name: int(i) for name, i in re.findall(r"(%\w+)[^%]*input_idx<(\d+)>", header)}
    loads = collections.Counter[int]()
    for line in lines:
        defined, _, op = (
            line.strip().partition(" = ") if re.match(r"\s*%", line) else ("", "", line)
        )
        used = [inputs[name] for name in re.findall(r"%\w+", op) if name in inputs]
        inputs.pop(defined, None)  # Each loop's names start anew.
        if used and re.match(r"memref\.(subview|\w*cast|\w+_shape) ", op):
            inputs[defined] = used[0]
        else:
            loads.update(used)
    return tuple((loads - collections.Counter(set(loads))).elements())
