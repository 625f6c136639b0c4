"""What a DAG may not exceed. Each of its files is also within the macro language's size limit."""

MAX_NODES = 500_000
MAX_ITEMS = 10_000_000
"""Lines read, plus nodes named or reached by them, through every splice and ALL_NODES."""
MAX_FILES = 20_000
"""Uses of INCLUDE and SPLICE in all, since a shallow tree of them can still be huge."""
MAX_NESTING = 32
"""Of INCLUDE and SPLICE; and, apart from those, of SUBDAG."""
MAX_NAME_LENGTH = 1000
MAX_RESCUE_NUMBER = 999
"""The last rescue file is replaced from then on."""
MAX_ENGINE_KILLS = 100
"""After so many deaths by a signal, the DAG's job is held rather than started again."""
