"""The part of Ridgetune that runs on a device host. It is also installed alone, as `ridgetune_agent`."""

from . import _aliasing, aliases

__version__ = "0.2.0"

_aliasing.install(__name__, aliases.MODULES, aliases.NAMES)
