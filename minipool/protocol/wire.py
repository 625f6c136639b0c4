"""Constants of the wire format. Kept free of imports, since every command loads it."""

PROTOCOL_VERSION = 1  # of clients' requests, which a queued DAG may make with an older release
LINK_VERSION = 2  # of the messages between daemons
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
MAX_PAGE_JOBS = 20_000
MAX_READ_BYTES = 1024 * 1024

# A request that waits for something is answered after this long anyway, and then asked again.
MAX_POLL_SECONDS = 10.0
MAX_WORKERS = 10_000  # of one executor
