"""Answers each line of stdin, a JSON list of expressions, with what `classad2` makes of them.

It is a process of its own because the library can crash, and changes state when it is loaded.
"""

import json
import sys

import classad2
import htcondor2  # noqa: F401 - registers HTCondor's own functions, such as split


def describe(text, my, target):
    try:
        value = classad2.ExprTree(text).eval(my, target)
    except Exception as error:
        return f"failed: {error}"
    if isinstance(value, list):
        # The library leaves a list's items unevaluated until they are picked out.
        return [describe(f"({text})[{index}]", my, target) for index in range(len(value))]
    if isinstance(value, classad2.ClassAd):
        return sorted(name.lower() for name in value)
    return value.name.lower() if isinstance(value, classad2.Value) else repr(value)


if __name__ == "__main__":
    ads = [classad2.ClassAd(text) for text in sys.argv[1:]]
    for line in sys.stdin:
        print(json.dumps([describe(text, *ads) for text in json.loads(line)]), flush=True)
