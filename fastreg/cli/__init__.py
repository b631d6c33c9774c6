"""The command line. Subcommands and options mirror the functions."""

# Importing a module registers its subcommands, and the help lists them in that order.
from . import fitting

# isort: split
from . import applying, inspecting, interpreting, moments, rolling
from .application import app

__all__ = ["app", "applying", "fitting", "inspecting", "interpreting", "moments", "rolling"]
