import jax
import pytest
import support_table


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="the page is that of JAX 0.10.2")
def test_the_page_is_current(unfused):
    advice = "run: python tests/conformance/support_table.py"
    assert support_table.PAGE.read_text().splitlines() == support_table.page().splitlines(), advice
