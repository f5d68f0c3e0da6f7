import pytest
from support.card_kernels import card_kernels, kernels_win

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


@pytest.fixture
def card(vendor, fused):
    """Whatever can be a kernel is one, and runs in the interpreter, with no scalar routine."""
    with kernels_win(), card_kernels() as card:
        yield card
        assert card.kernels, "it tested nothing"
        card.assert_no_scalar_routine()
