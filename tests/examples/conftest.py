import sys


def pytest_configure(config):
    # Last, so that the checkout's jax_npu does not hide the installed one, which has the plugin.
    sys.path.append(str(config.rootpath))
