from minipool.protocol.job_ad.elsewhere import *  # noqa: F403
