"""Every limit on an expression. Past one, text is a ParseError and a value is ERROR."""

MAX_TEXT = 1 << 20  # characters in an expression, or in the text of an ad
MAX_TOKENS = 100_000  # names, literals and operators in an expression
MAX_DEPTH = 200  # nested brackets and operators, and lists in lists
MAX_REFERENCE_DEPTH = 100  # attributes, each of which refers to the next
MAX_STEPS = 200_000  # work in one evaluation; a step is a syntax node or a list element
CHARACTERS_PER_STEP = 16  # what reading or building a string costs
MAX_PATTERN = 32_768  # characters in a regular expression, with its counted repeats written out
MAX_REGEX_SECONDS = 0.1  # processor time for all the regular expressions of one evaluation
SUSPECT_REGEX_SECONDS = 0.002  # what a pattern gets once it has run out of time


class LimitError(Exception):
    """Ends a whole evaluation with ERROR, so that `isError` cannot catch it and carry on."""
