"""Whether the processes of a job would compile a program alike."""

from __future__ import annotations

import os
import warnings


def _patience() -> int:
    """Returns the seconds for which HCCL, and so the plugin, waits for a process."""
    setting = os.environ.get("HCCL_CONNECT_TIMEOUT", "").strip()
    return (setting.isdecimal() and int(setting)) or 120


def discord(own: str) -> str:
    """Tells every process what this one has. Returns how two of them differ, if any do."""
    from jax_npu._src import jax_internals  # `import jax_npu` must work on any JAX.

    if not (job := jax_internals.current_job()):
        return ""
    job.put(f"npu/toolchains/{job.process}", own)
    theirs = []
    for process in range(job.processes):
        if not (found := job.wait_for(f"npu/toolchains/{process}", _patience())):
            raise TimeoutError(
                f"process {process} did not start its NPU backend within HCCL_CONNECT_TIMEOUT "
                f"({_patience()} s)"
            )
        theirs.append(found)
    for process, found in enumerate(theirs):
        if found != theirs[0]:
            difference = f"process 0 has {theirs[0]}, but process {process} has {found}"
            message = f"no process of this job will fuse kernels, since {difference}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return difference
    return ""
