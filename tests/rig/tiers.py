"""A pytest plugin that starts the slow tiers first, and with `--no-skips` fails every test that is skipped."""

import pytest

# The quick tiers come last, where they fill the gaps between the workers' last long tests.
ORDER = "measuring", "lab", "emulated", "integration", "unit"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a skipped test, unless it is marked `hardware`")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ORDER.index(item.path.parent.name))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips") and not item.get_closest_marker("hardware"):
        _fail(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.skipped and collector.config.getoption("no_skips"):
        _fail(report)
    return report


def _fail(report):
    *_, reason = report.longrepr
    report.outcome, report.longrepr = "failed", f"{reason}. With --no-skips, only `hardware` tests may be skipped."
