"""docs/planning.md shows what the code gives."""

import json

from measured import errors, measurements
from support.manual import ROOT, blocks


def test_its_examples_run(fused, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("".join(blocks("planning.md", "python")), "model.py", "exec"), {})
    (shown,) = blocks("planning.md", "text")
    printed = capsys.readouterr().out
    assert printed.startswith(shown.partition("\nstep ")[0])
    assert printed.endswith("[('HcclAllReduce', 2097152)] True\n")
    assert json.loads((tmp_path / "plan.json").read_text())["traceEvents"]


def test_its_errors_are_current():
    held_out = [row for row in measurements() if not row.is_fitted]
    figures = " | ".join(f"{figure:.2f}" for figure in errors(held_out))
    assert f"| all | {len(held_out)} | {figures} |" in (ROOT / "docs/planning.md").read_text()
