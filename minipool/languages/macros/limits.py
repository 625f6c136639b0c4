"""What the macro language refuses to exceed. Each limit is far above real use."""

MAX_FILE_BYTES = 64 * 2**20
MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 2_000
"""Includes and `use` templates in all, since a shallow tree of them can still be huge."""
MAX_IF_DEPTH = 64
MAX_EXPANSION_DEPTH = 100
MAX_VALUE_LENGTH = 4 * 2**20
MAX_REFERENCES = 50_000
"""References to macros and functions that one value may need."""
MAX_COMMAND_SECONDS = 60
