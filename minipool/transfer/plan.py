from minipool.protocol.job_ad.plan import *  # noqa: F403
