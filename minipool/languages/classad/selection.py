"""The constraint and the attribute list of a query, applied to ads."""

from collections.abc import Callable

from minipool.languages.classad import ClassAd, is_true, parse
from minipool.protocol.message import Ad


def selector(constraint: str | None) -> Callable[[Ad], bool]:
    if constraint is None:
        return lambda ad: True
    evaluate = parse(constraint).evaluate
    return lambda ad: is_true(evaluate(ClassAd(ad)))


def project(ad: Ad, lower_names: frozenset[str]) -> Ad:
    return {name: value for name, value in ad.items() if name.lower() in lower_names}
