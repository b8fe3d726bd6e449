"""A pytest plugin with which `emul check` lists pytest-benchmark's cases, and runs one of them.

It replaces the fixture's timing loop with one of a fixed length. It marks that loop for the
profiler by asking for access to files that do not exist, which is the cheapest system call that
Python makes without raising an exception.
"""

from __future__ import annotations

import gc
import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

ROUND_BEGINS, ROUND_ENDS = b"/emul/round-begins", b"/emul/round-ends"
TIMER_STARTS, TIMER_STOPS = b"/emul/timer-starts", b"/emul/timer-stops"
CASE_ENDS = b"/emul/case-ends"
# CPython specialises a function's instructions during its first calls.
WARM_UP_CALLS = 64


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--emul-case")
    parser.addoption("--emul-iterations", type=int)


def pytest_configure(config: Any) -> None:
    case, wanted = config.option.emul_case, config.option.emul_iterations
    # With xdist, other processes would run the case.
    config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    if case is None:
        return
    config.args = [os.path.join(config.rootdir, case.split("::")[0])]
    fixture = import_module("pytest_benchmark.fixture").BenchmarkFixture

    def call(self: Any, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._mode = "emul"
        warm_up = 1 if wanted == 1 else min(8 * wanted, max(wanted, WARM_UP_CALLS))
        run_round(target, args, kwargs, 1, warm_up)
        result = run_round(target, args, kwargs, 1, wanted)
        os.access(CASE_ENDS, 0)
        return result

    def pedantic(
        self: Any,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Never calls the target more often than the test allows."""
        self._mode = "emul"
        allowed = warmup_rounds + rounds
        batches = max(1, min(wanted // iterations, allowed // 2))
        for _ in range(min(2, allowed)):
            result = run_round(target, args, kwargs or {}, batches, iterations, setup, teardown)
        os.access(CASE_ENDS, 0)
        return result

    fixture.__call__, fixture.pedantic = call, pedantic


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if config.option.emul_case is not None:
        items[:] = [item for item in items if item.nodeid == config.option.emul_case]


def pytest_collection_finish(session: Any) -> None:
    if session.config.option.emul_case is None:
        for item in session.items:
            if "benchmark" in getattr(item, "fixturenames", ()) and not is_skipped(item):
                print("\nemul case:", item.nodeid)


def is_skipped(item: Any) -> bool:
    return import_module("_pytest.skipping").evaluate_skip_marks(item) is not None


def run_round(
    target: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    batches: int,
    calls: int,
    setup: Callable[[], Any] | None = None,
    teardown: Callable[..., Any] | None = None,
) -> Any:
    mark, tracer = os.access, sys.gettrace()
    # As pytest-benchmark does, so that coverage is not measured too.
    sys.settrace(None)
    # When the collector runs, and how much it visits, must not depend on what came before.
    gc.collect()
    gc.freeze()
    mark(ROUND_BEGINS, batches * calls)
    for _ in range(batches):
        args, kwargs = (setup and setup()) or (args, kwargs)
        repeats = itertools.repeat(None, calls)
        mark(TIMER_STARTS, 0)
        for _nothing in repeats:
            result = target(*args, **kwargs)
        mark(TIMER_STOPS, 0)
        if teardown:
            teardown(*args, **kwargs)
    mark(ROUND_ENDS, 0)
    sys.settrace(tracer)
    return result
