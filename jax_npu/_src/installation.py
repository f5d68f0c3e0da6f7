"""Finds CANN on this machine, in any of the ways in which Huawei's installers lay it out."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path

# Under ~/Ascend for one user, and /usr/local/Ascend for all. The first is that of 8.5 and later.
_STANDARD_FOLDERS = ("cann", "ascend-toolkit/latest", "nnae/latest")
_VERSION_FILES = ("*-linux/ascend_*_install.info", "share/info/runtime/version.info")


@dataclasses.dataclass(frozen=True)
class Installation:
    home: Path

    @staticmethod
    def find() -> Installation:
        if chosen := os.environ.get("ASCEND_HOME_PATH"):
            if not Path(chosen, "lib64").is_dir():
                raise RuntimeError(f"ASCEND_HOME_PATH is {chosen}, which has no folder lib64")
            return Installation(Path(chosen))
        roots = (Path.home() / "Ascend", Path("/usr/local/Ascend"))
        homes = [root / folder for root in roots for folder in _STANDARD_FOLDERS]
        for home in homes:
            if (home / "lib64").is_dir():
                return Installation(home)
        raise RuntimeError(
            f"CANN is not in {', '.join(map(str, homes))}. Source its set_env.sh, "
            "or set JAX_NPU_DRIVER=sim to use the simulator"
        )

    @property
    def name(self) -> str:
        for pattern in _VERSION_FILES:
            for path in sorted(self.home.glob(pattern)):
                if match := re.search(r"(?mi)^version=(\S+)", path.read_text(errors="replace")):
                    return f"CANN {match[1]}"
        return "CANN of an unknown version"

    @property
    def release(self) -> tuple[int, int] | None:
        """The first two numbers of its version: (8, 1) for 8.1.RC1."""
        match = re.match(r"CANN (\d+)\.(\d+)", self.name)
        return (int(match[1]), int(match[2])) if match else None

    @property
    def libraries(self) -> list[Path]:
        """Each comes after those that it needs."""
        runtime = self._present("acl_rt") or [self._library("ascendcl")]
        # The split libraries must not be mixed with the single one, which is installed beside them.
        operators = self._present("opapi_math", "opapi_nn", "opapi_transformer", "opapi_legacy")
        return [
            *runtime,
            self._library("nnopbase"),
            *(operators or [self._library("opapi")]),
            *self._present("hcomm", "hccl"),
        ]

    def export(self) -> None:
        """Tells CANN where its kernels are, as its set_env.sh does."""
        os.environ["ASCEND_HOME_PATH"] = str(self.home)
        os.environ.setdefault("ASCEND_AICPU_PATH", str(self.home))
        os.environ.setdefault("ASCEND_OPP_PATH", str(self.home / "opp"))

    def _library(self, name: str) -> Path:
        return self.home / "lib64" / f"lib{name}.so"

    def _present(self, *names: str) -> list[Path]:
        return [path for path in map(self._library, names) if path.exists()]
