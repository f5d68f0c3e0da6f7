"""Runs a script in several processes, which `jax.distributed` joins over loopback."""

import concurrent.futures
import json
import socket
import textwrap

from support import run_python

_JOIN = """
import json, os, time
import jax, numpy as np
me = {process}
jax.distributed.initialize(
    "127.0.0.1:{port}", {processes}, me,
    coordinator_bind_address="127.0.0.1:{port}", cluster_detection_method="deactivate",
)
"""


def run_processes(code, settings):
    """Returns what each process printed: a line of JSON at a time. Each has its own settings."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def run(process):
        join = _JOIN.format(process=process, processes=len(settings), port=port)
        result = run_python(join + textwrap.dedent(code), JAX_PLATFORMS="npu", **settings[process])
        assert result.returncode == 0, result.stderr
        return list(map(json.loads, result.stdout.splitlines()))

    with concurrent.futures.ThreadPoolExecutor(len(settings)) as threads:
        return list(threads.map(run, range(len(settings))))
