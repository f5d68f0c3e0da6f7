"""Runs bishengir-compile, which lowers a kernel to HIVM and has CANN's `hivmc` make a binary."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from xla_lowering.codegen.binary import IN_TURNS, Binary
from xla_lowering.codegen.bisheng.entry import read_entry
from xla_lowering.codegen.refusal import Mishap, Refusal

# Every 910B has the same instructions and buffers as this one.
_FLAGS = (
    "--target=Ascend910B4",
    "--enable-hfusion-compile=true",
    "--enable-triton-kernel-compile=true",
    "--enable-auto-multi-buffer=true",
    # Our tiles are aligned. Its own padding would spread through a reshape, to 8 times the size.
    "--enable-hivm-auto-storage-align=false",
)
# The solver takes seconds over a long kernel. Release 1.0.0 has neither it nor this switch.
_SOLVER = "--enable-hivm-graph-sync-solver"
_IN_TURNS = "--enable-auto-bind-sub-block=false", "--set-workspace-multibuffer=1"
_RELAY = Path(__file__).with_name("relay")
_SOURCE, _HIVM, _OUTPUT = "kernel.mlir", "final.mlir", "kernel"  # hivmc adds ".o" to the last.


class NotInstalled(RuntimeError):
    pass


def _tool(name: str) -> Path | None:
    home = os.environ.get("ASCEND_HOME_PATH")
    found = shutil.which(name) or (home and shutil.which(f"{home}/tools/bishengir/bin/{name}"))
    return Path(found).absolute() if found else None


def find_program() -> Path:
    """Returns the extra's compiler, since that release is the tested one, or else CANN's."""
    try:
        wheel = importlib.metadata.distribution("ascendnpu-ir")
        return Path(str(wheel.locate_file("ascendnpuir/bin/bishengir-compile")))
    except importlib.metadata.PackageNotFoundError:
        if program := _tool("bishengir-compile"):
            return program
    raise NotInstalled(
        "fused kernels for a card need Huawei's bishengir-compile, from CANN or from "
        "pip install 'jax-npu[ascend]'"
    )


@dataclasses.dataclass(frozen=True)
class Bishengir:
    program: Path
    hivmc: Path | None = None  # Only `compile` needs it.
    patience: float = 60  # Seconds, for one kernel.

    @staticmethod
    def find() -> Bishengir:
        program = find_program()
        if not (hivmc := _tool("hivmc")):
            raise NotInstalled(
                "fused kernels for a card need CANN's hivmc, which is not on PATH. Source CANN's "
                "set_env.sh; a release that has no hivmc runs only unfused"
            )
        return Bishengir(program, hivmc)

    @property
    def identity(self) -> str:
        """All that a kernel depends on beside its source."""
        tools = [(path.resolve(), path.stat()) for path in (self.program, self.hivmc) if path]
        files = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in tools]
        return repr([_FLAGS, _IN_TURNS, _SOLVER, *files])

    def lower(self, source: str) -> str:
        """Returns the kernel's final HIVM, with its on-chip addresses and synchronisation."""
        return self._translate(source, hivmc=None)[0]

    def compile(self, source: str) -> Binary:
        if not self.hivmc:
            raise NotInstalled("a card's binary needs CANN's hivmc")
        hivm, image = self._translate(source, self.hivmc)
        entry = read_entry(source, hivm)
        return Binary(image, entry.uses_cube, entry.workspace)

    @functools.cached_property
    def _flags(self) -> tuple[str, ...]:
        _, usage = self._run(["--help"])
        return (*_FLAGS, f"{_SOLVER}=false") if _SOLVER in usage else _FLAGS

    def _translate(self, source: str, hivmc: Path | None) -> tuple[str, bytes]:
        try:
            with tempfile.TemporaryDirectory(prefix="jax-npu-") as name:
                folder = Path(name)
                (folder / _SOURCE).write_text(source)
                flags = self._flags + _IN_TURNS if source.startswith(IN_TURNS) else self._flags
                status, log = self._run([_SOURCE, *flags, "-o", _OUTPUT], folder, hivmc)
                hivm, binary = folder / _HIVM, folder / f"{_OUTPUT}.o"
                if not hivm.exists():
                    raise Refusal(f"bishengir-compile refused it: {_reason(log)}")
                if hivmc and (status or not binary.exists()):
                    raise Refusal(f"hivmc refused it: {_reason(log)}")
                return hivm.read_text(), binary.read_bytes() if hivmc else b""
        except OSError as error:
            raise Mishap(f"bishengir-compile could not run: {error}") from None

    def _run(
        self, arguments: list[str], folder: Path | None = None, hivmc: Path | None = None
    ) -> tuple[int, str]:
        with subprocess.Popen(
            [self.program, *arguments],
            cwd=folder,
            env=_environment(hivmc, folder),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,  # So that hivmc can be stopped with it.
        ) as process:
            try:
                output, _ = process.communicate(timeout=self.patience)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Mishap(f"bishengir-compile took more than {self.patience:g} s") from None
        status, log = process.returncode, output.decode(errors="replace")
        if status < 0:
            kind = Mishap if status == -signal.SIGKILL else Refusal
            raise kind(f"bishengir-compile crashed ({signal.strsignal(-status)}): {_reason(log)}")
        return status, log


def _environment(hivmc: Path | None, folder: Path | None) -> dict[str, str]:
    """Returns an environment in which the compiler finds the relay, and the relay finds `hivmc`."""
    environment = os.environ | {"REAL_HIVMC": str(hivmc or "")}
    environment["REAL_BISHENG_INSTALL_PATH"] = environment.pop("BISHENG_INSTALL_PATH", "")
    environment["PATH"] = os.pathsep.join([str(_RELAY), *os.get_exec_path()])
    if folder:
        environment["TMPDIR"] = str(folder)  # A compiler that is stopped leaves its files there.
    return environment


def _reason(log: str) -> str:
    """Returns the first error that says more than that a stage failed."""
    errors = re.findall(r"(?:error|LLVM ERROR): (?!Failed to run|External hivmc)([^!\n]*)", log)
    errors = errors or log.splitlines()[:1] or ["it gave no reason"]
    return f"{errors[0]:.200}"
