"""A pytest plugin whose `--no-skips` fails every skipped test that is not marked `hardware`."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a skipped test, unless it is marked `hardware`")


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
