from minipool.daemons.startd.mover_link import *  # noqa: F403
