"""Waiting on conditions, so that no test needs a sleep."""

import inspect
import time
from typing import Any, Callable

TIMEOUT = 20.0  # Seconds. Only a failing test waits this long, so it allows for a busy machine.


def _describe(condition: Callable[[], Any], what: str | None) -> str:
    return what or inspect.getsource(condition).strip()


def wait_until(
    condition: Callable[[], Any],
    timeout: float = TIMEOUT,
    what: str | None = None,
    interval: float = 0.05,
) -> Any:
    """Return the first true result of `condition()`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        too_late = time.monotonic() > deadline
        if result := condition():
            return result
        if too_late:
            raise AssertionError(f"not true within {timeout} s: {_describe(condition, what)}")
        time.sleep(pause)
        pause = min(pause * 2, interval)


def wait_for_value(read: Callable[[], Any], expected: Any, timeout: float = TIMEOUT) -> None:
    """Wait until `read() == expected`. A failure shows the last value read."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while (found := read()) != expected:
        if time.monotonic() > deadline:
            raise AssertionError(f"after {timeout} s: expected {expected!r}, found {found!r}")
        time.sleep(0.025)


def assert_stays(
    condition: Callable[[], Any], seconds: float, what: str | None = None, interval: float = 0.05
) -> None:
    """Fail if `condition()` is false at any look during the next `seconds`."""
    __tracebackhide__ = True
    start = time.monotonic()
    while True:
        elapsed = time.monotonic() - start
        if not condition():
            raise AssertionError(f"false after {elapsed:.2f} s: {_describe(condition, what)}")
        if elapsed >= seconds:
            return
        time.sleep(interval)
