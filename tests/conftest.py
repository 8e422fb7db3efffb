"""pytest reads this file for an operator's `pytest --nodes` too, when the tests' own packages may not be installed."""


def pytest_collect_file(parent):
    """Called only for files in this folder."""
    parent.config.pluginmanager.import_plugin("shared_fixtures")
