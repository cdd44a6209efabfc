"""Runs pytest-benchmark's and pytest-codspeed's tests in pytest, with a `benchmark` fixture of fleet's own."""

import fnmatch
import functools
import glob
import inspect
import os
import re
import sys
from time import perf_counter
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple
from unittest import TestCase

import pytest
from pytest_benchmark.fixture import BenchmarkFixture, FixtureAlreadyUsed
from pytest_benchmark.stats import Metadata

from ..messages import Listed, Misuse, Order
from .benchmarks import Benchmark, Measure, Skipped, Suite, missing
from .parameter_names import steady, told_apart
from .timing import Interleaved, Stopwatch

_FIXTURES = "benchmark", "codspeed_benchmark"
_CONFIGURATIONS = "pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"
# These plugins would end a stopped process, reorder the tests, or spend time on what nobody reads.
_UNWANTED = "faulthandler", "timeout", "randomly", "unraisableexception", "threadexception"
_BENCHMARK_TEST = re.compile(rb"def test\w*\([^)]*benchmark|mark\.(codspeed_)?benchmark")
_LAST_LINES = 12

# Gets a benchmark from its test, and whether the test allows only one call of it.
_Take = Callable[[Benchmark, bool], Tuple[Any, float]]


def open_suite(order: Order, work: Callable[[Suite], None]) -> None:
    """pytest keeps control until its session ends, so `work` runs inside it."""
    suite = _PytestSuite(order, work)
    wanted = dict.fromkeys(os.path.join(suite.folder, name.partition("::")[0]) for name in order.benchmarks)
    # A project's `addopts` are for its own test runs, and may ask for coverage or for several processes.
    options = ["-qq", "-s", "--assert=plain", "-o", "addopts=", "-o", "required_plugins=", f"--confcutdir={order.root}"]
    options += [word for name in _UNWANTED for word in ("-p", f"no:{name}")]
    options += ["-o", f"cache_dir={os.path.join(order.folder, 'pytest-cache')}"]
    # The configuration may have keys and marks of plugins that are absent here.
    options += ["-o", "strict_config=false", "-o", "strict_markers=false"]
    options += ["-W", "ignore::pytest.PytestConfigWarning", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
    configuration = _configuration(suite.folder, order.root)
    options += [f"--import-mode={mode}" for mode in re.findall(r"--import-mode\W+(\w+)", configuration or "")]
    for mode in re.findall(r"--asyncio-mode\W+(\w+)", configuration or ""):
        options += ["-o", f"asyncio_mode={mode}"]
    if configuration is None:
        # pytest would otherwise look for one in the folders above the shipped files.
        options += ["-c", os.devnull, f"--rootdir={order.root}"]
    sys.path.insert(0, os.getcwd())
    sys.argv[:] = ["pytest"]
    status = pytest.main([*options, *(wanted or [order.path])], plugins=[_Hooks(suite)])
    if suite.error:
        raise suite.error
    if not suite.has_worked:
        hint = "add what its `conftest.py` imports to `requirements`, or to `files`"
        raise Misuse(f"pytest ended with status {int(status)} before it ran the suite", hint)


def _configuration(folder: str, root: str) -> Optional[str]:
    """Returns the text of the file that pytest will take, without its comments."""
    for path in filter(os.path.isfile, (os.path.join(folder, name) for name in _CONFIGURATIONS)):
        with open(path, encoding="utf-8", errors="replace") as file:
            text = re.sub(r"#.*", "", file.read())
        if "pytest" in os.path.basename(path) or re.search(r"(?m)^\[(tool[.:])?pytest", text):
            return text
    return _configuration(os.path.dirname(folder), root) if folder.startswith(root + os.sep) else None


class _Fixture(BenchmarkFixture):  # type: ignore[misc]
    """Has the interface of both plugins' fixtures."""

    def __init__(self, item: Any, take: _Take) -> None:
        self._item, self._take = item, take
        self._seconds: Optional[float] = None
        self._is_used = False
        self._cleanup_callbacks: List[Callable[[], None]] = []
        self.name, self.fullname, self.group, self.cprofile_stats = item.name, item.nodeid, None, None
        callspec = getattr(item, "callspec", None)
        self.param, self.params = getattr(callspec, "id", None), getattr(callspec, "params", None)
        self.disabled = self.has_error = self.skipped = False
        self.extra_info: Dict[str, Any] = {}

    @property
    def stats(self) -> Any:
        if self._seconds is None:
            return None
        stats = Metadata(self, iterations=1, options={})
        stats.update(self._seconds)
        return stats

    def _use(self, call: Callable[[], Any], is_single: bool = False) -> Any:
        if self._is_used:
            raise FixtureAlreadyUsed("a test may use the fixture only once")
        self._is_used = True
        value, self._seconds = self._take(_as_marked(self._item, call), is_single)
        return value

    def __call__(*words: Any, **options: Any) -> Any:
        """Has no named parameters, since the target's keywords may have any name."""
        self, *rest = words
        target = rest.pop(0) if rest else options.pop("function_to_benchmark", None) or options.pop("target")
        return self._use(functools.partial(target, *rest, **options) if rest or options else target)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Optional[Dict[str, Any]] = None,
        setup: Optional[Callable[[], Any]] = None,
        teardown: Optional[Callable[..., Any]] = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        def once(watch: Stopwatch) -> Any:
            words, options = (setup and setup()) or (args, kwargs or {})
            value = watch.time(functools.partial(target, *words, **options))
            if teardown:
                teardown(*words, **options)
            return value

        call = Interleaved(once) if setup or teardown else functools.partial(target, *args, **(kwargs or {}))
        return self._use(call, is_single=not setup and (rounds + warmup_rounds) * iterations == 1)


class _PytestSuite(Suite):
    def __init__(self, order: Order, work: Callable[[Suite], None]) -> None:
        self.folder = order.path if os.path.isdir(order.path) else os.path.dirname(order.path)
        self.is_whole_folder = os.path.isdir(order.path) and not order.benchmarks
        self._work, self._names = work, [*order.benchmarks]
        self._items: Dict[str, Any] = {}
        self.modules: List[Listed] = []
        self.reports: List[Any] = []
        self.take: _Take = lambda benchmark, is_single: benchmark.call_first()
        self.has_worked = False
        self.error: Optional[BaseException] = None

    def work_on(self, items: Sequence[Any]) -> None:
        items = [item for item in items if _uses_fixture(item) or _is_marked(item)]
        self._items = dict(zip(told_apart(map(self.name_of, items)), items))
        self.has_worked = True
        try:
            self._work(self)
        except BaseException as error:
            self.error = error

    def file_of(self, node: Any) -> str:
        # pytest has `path` from version 7 on.
        return os.path.relpath(str(getattr(node, "path", None) or node.fspath), self.folder)

    def name_of(self, node: Any) -> str:
        path, bracket, parameters = node.nodeid.partition("::")[2].partition("[")
        inner = f"{path}[{steady(parameters[:-1])}]" if parameters.endswith("]") else path + bracket + parameters
        return "::".join(filter(None, [self.file_of(node), inner]))

    def list(self) -> List[Listed]:
        return [*self.modules, *(Listed(name=name) for name in self._items)]

    def run(self, name: str, measure: Measure) -> None:
        later = self._names[self._names.index(name) + 1 :]
        following = next((self._items[each] for each in later if each in self._items), None)
        if name not in self._items:
            lines = next((each.get("error") for each in self.modules if name.startswith(f"{each['name']}::")), None)
            print(*lines or (), sep="\n", file=sys.stderr)
            raise Misuse("the benchmark's module or class could not be loaded", "") if lines else missing(name)
        item, singles = self._items[name], []

        def take(benchmark: Benchmark, is_single: bool) -> Tuple[Any, float]:
            singles.append(is_single)
            return benchmark.call_first() if is_single else measure(benchmark)

        self._run_test(item, following, take)
        if not singles:
            raise Skipped("its test does not call `benchmark`")
        if singles[0]:
            self._run_for_each_call(item, following, measure)

    def _run_for_each_call(self, item: Any, following: Any, measure: Measure) -> None:
        """A target that may be called only once gets the whole test, with its fixtures, as each call's set-up."""

        def once(watch: Stopwatch) -> Any:
            values = []

            def take(benchmark: Benchmark, is_single: bool) -> Tuple[Any, float]:
                before, call = watch.seconds, benchmark.call
                values.append(call.once(watch) if isinstance(call, Interleaved) else watch.time(call))
                return values[0], watch.seconds - before

            # With the test's parent as what follows, the fixtures of its class and module stay.
            self._run_test(item, item.parent, take)
            return values[0]

        try:
            measure(_as_marked(item, Interleaved(once)))
        finally:
            self._run_test(item, following, lambda benchmark, is_single: benchmark.call_first())

    def _run_test(self, item: Any, following: Any, take: _Take) -> None:
        self.reports, self.take = [], take
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        for report in (report for report in self.reports if report.failed):
            print(report.longreprtext, file=sys.stderr)
            crash = getattr(report.longrepr, "reprcrash", None)
            cause = crash.message if crash else getattr(report.longrepr, "errorstring", report.longreprtext)
            first = (cause.strip().splitlines() or [""])[0][:300]
            hint = "add the plugin that has it to `requirements`" if re.match("fixture .* not found", first) else ""
            raise Misuse(f"the test failed {{when}}: {first}", hint)
        for report in (report for report in self.reports if report.skipped):
            raise Skipped(_reason(report))


def _uses_fixture(item: Any) -> bool:
    return any(name in getattr(item, "fixturenames", ()) for name in _FIXTURES)


def _is_marked(item: Any) -> bool:
    return any(item.get_closest_marker(name) for name in _FIXTURES)


def _as_marked(item: Any, call: Callable[[], Any]) -> Benchmark:
    """Applies those options of the test's mark that decide what is measured."""
    options = getattr(item.get_closest_marker("benchmark"), "kwargs", {})
    clock, plain = options.get("timer") or perf_counter, call
    if clock is not perf_counter:
        once = plain.once if isinstance(plain, Interleaved) else lambda watch: watch.time(plain)
        call = Interleaved(once, clock)
    return Benchmark(call, pauses_gc=bool(options.get("disable_gc")))


def _reason(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    return f"it is expected to fail: {getattr(report, 'wasxfail', '')}".rstrip(": ")


def _may_have_benchmarks(path: str) -> bool:
    """A folder of tests may hold many that are no benchmarks, and whose requirements are not installed."""
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        return b"benchmark" in file.read().lower()


def _other_test_files(folder: str) -> Iterator[str]:
    """Yields the names of the files, such as `bench_io.py`, that people pass to pytest by hand."""
    for path in glob.iglob(os.path.join(glob.escape(folder), "**", "*.py"), recursive=True):
        with open(path, "rb") as file:
            if not fnmatch.fnmatch(path, "*/conftest.py") and _BENCHMARK_TEST.search(file.read()):
                yield os.path.basename(path)


class _Fixtures:
    def __init__(self, suite: _PytestSuite) -> None:
        self._suite = suite

    @pytest.fixture
    def codspeed_benchmark(self, request: Any) -> Iterator[_Fixture]:
        fixture = _Fixture(request.node, self._suite.take)
        yield fixture
        for undo in fixture._cleanup_callbacks:
            undo()

    @pytest.fixture
    def benchmark(self, codspeed_benchmark: _Fixture) -> _Fixture:
        return codspeed_benchmark

    @pytest.fixture
    def benchmark_weave(self, benchmark: _Fixture) -> Any:
        return benchmark.weave


class _Hooks:
    def __init__(self, suite: _PytestSuite) -> None:
        self._suite = suite

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        """pytest-benchmark's options and hooks stay known, but it no longer acts. The last fixture of a name wins."""
        for plugin in filter(None, map(config.pluginmanager.get_plugin, ("benchmark", "pytest-benchmark"))):
            config.pluginmanager.unregister(plugin)
        config.pluginmanager.register(_Fixtures(self._suite))
        for name in _FIXTURES:
            config.addinivalue_line("markers", f"{name}: a benchmark")
        for name in _other_test_files(self._suite.folder) if self._suite.is_whole_folder else ():
            config.addinivalue_line("python_files", name)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        report = (yield).get_result()
        if report.passed or not _may_have_benchmarks(os.path.join(self._suite.folder, self._suite.file_of(collector))):
            return
        if report.failed:
            lines = report.longreprtext.splitlines()[-_LAST_LINES:]
            self._suite.modules.append(Listed(name=self._suite.name_of(collector), error=lines))
        else:
            self._suite.modules.append(Listed(name=self._suite.name_of(collector), skipped=_reason(report)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        session.config.pluginmanager.unregister(name="terminalreporter")
        self._suite.work_on(session.items)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> Optional[bool]:
        """For pytest-codspeed, a marked test without the fixture is itself what is timed."""
        if _uses_fixture(pyfuncitem):
            return None
        if inspect.iscoroutinefunction(pyfuncitem.obj):
            raise pytest.skip.Exception("an async test needs pytest-asyncio, or the `benchmark` fixture")
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        self._suite.take(_as_marked(pyfuncitem, functools.partial(pyfuncitem.obj, **arguments)), False)
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: Any) -> Iterator[None]:
        """unittest calls its methods by itself. A marked one is timed once after each `setUp`."""
        is_unittest = isinstance(getattr(item, "instance", None), TestCase)
        if not is_unittest or _uses_fixture(item) or inspect.iscoroutinefunction(item.obj):
            yield
            return
        method = item.obj

        @functools.wraps(method)
        def timed() -> None:
            self._suite.take(_as_marked(item, method), True)

        item.obj = timed
        yield
        item.obj = method

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._suite.reports.append(report)
