"""The command line. Subcommands and options mirror the functions."""

from . import applying, fitting, inspecting, interpreting, moments, rolling
from .frame import app

__all__ = ["app", "applying", "fitting", "inspecting", "interpreting", "moments", "rolling"]
