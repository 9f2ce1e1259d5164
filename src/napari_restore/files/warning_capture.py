"""Redirection of `InputWarning` to a callback."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import InputWarning


@contextmanager
def capture_input_warnings(on_warning: Callable[[InputWarning], object]) -> Iterator[None]:
    """Pass each distinct `InputWarning`, from any thread, to `on_warning` once. Others are unaffected."""
    show_other_warning = warnings.showwarning
    seen_texts = set()

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if not isinstance(message, InputWarning):
            show_other_warning(message, *args, **kwargs)
        elif str(message) not in seen_texts:
            seen_texts.add(str(message))
            on_warning(message)

    with warnings.catch_warnings(action="always", category=InputWarning):
        warnings.showwarning = show_warning
        yield
