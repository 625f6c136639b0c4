"""A pool's settings, in HTCondor's configuration language.

`Config` does no I/O, so a core may hold one. `minipool.languages.config.loading` makes one from
files or text, `minipool.languages.config.slots` divides a machine into slots, and
`minipool.languages.config.defaults` is the one table of the settings that minipool acts on.
"""

from minipool.languages.config.values import Config, Note

__all__ = ["Config", "Note"]
