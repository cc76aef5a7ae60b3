"""Tells a camera on an edge device when it sees something it was not built for."""

from pkgutil import extend_path

# A checkout shadows the installed package, which is where the compiled extension lives.
__path__ = extend_path(__path__, __name__)

from hod_edge.errors import HodError, HodWarning

__all__ = ["HodError", "HodWarning"]
