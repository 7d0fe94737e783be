"""Interruption of the blocking reads that a function starts, without passing a token to each."""

from collections.abc import Callable
from contextvars import ContextVar

type Interrupt = Callable[[], None]

_interrupts: ContextVar[list[Interrupt] | None] = ContextVar("interrupts", default=None)


def collect_interrupts(interrupts: list[Interrupt]) -> None:
    """Append to `interrupts` everything that the current thread registers from now on."""
    _interrupts.set(interrupts)


def register_interrupt(interrupt: Interrupt) -> None:
    """Offer the thread-safe `interrupt` to the current thread's collector, if it has one."""
    if (interrupts := _interrupts.get()) is not None:
        interrupts.append(interrupt)
