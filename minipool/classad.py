"""ClassAds for users' programs. docs/classads.md describes them."""

from minipool.languages.classad import *  # noqa: F403
from minipool.languages.classad import __all__ as __all__
