from minipool.languages.classad.selection import *  # noqa: F403
