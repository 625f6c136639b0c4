"""Loads what the languages otherwise load on first use, to keep short commands quick.

A daemon imports this at its start, so that an upgrade under it cannot mix two releases.
"""

import minipool.languages.classad.pcre  # noqa: F401
