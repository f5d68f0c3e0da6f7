import support_table


def test_the_page_is_current(unfused):
    advice = "run: python tests/conformance/support_table.py"
    assert support_table.PAGE.read_text().splitlines() == support_table.page().splitlines(), advice
