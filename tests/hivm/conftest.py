import pytest

from xla_lowering.codegen.bisheng.bishengir import Bishengir, NotInstalled, find_program


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def vendor():
    """The vendor's compiler, without a hivmc."""
    try:
        return Bishengir(find_program())
    except NotInstalled:
        pytest.skip("needs the extra [ascend]")
