"""Hypothesis state machines for the store. Each adds one feature's rules to those in `base`."""

import pytest

# Without this, a failed assertion outside a test file does not show its values.
_MACHINES = ("base", "debounce", "dependencies", "limits", "replace", "schedules")
pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in _MACHINES))
