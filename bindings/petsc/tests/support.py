"""What the two files of tests share."""

import importlib.util
import os

import pytest


def need(module):
    """Skips the test without this module, unless CHOLLA_NEED_PETSC is set."""
    if importlib.util.find_spec(module) is None:
        (pytest.fail if os.environ.get("CHOLLA_NEED_PETSC") else pytest.skip)(f"{module} is not installed")
