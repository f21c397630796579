"""Helpers that a feature's scenarios share with its integration tests."""

import pkgutil

import pytest

# Outside test modules, pytest shows the values of a failed assertion only if it is asked to.
pytest.register_assert_rewrite(
    *(f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
)
