"""The file and line that an attribute of a job or slot came from."""

from minipool.languages.classad import ClassAd


def origin(ad: ClassAd, attribute: str) -> str:
    """Where an attribute was set, as "file:line". Empty for a default, or if no file set it."""
    listed = ad.get("SubmitOrigins") or ad.get("ConfigOrigins")
    for item in listed if isinstance(listed, list) else ():
        name, _, place = str(item).partition("=")
        if name.lower() == attribute.lower():
            return place
    return ""


def cited(ad: ClassAd, attribute: str) -> str:
    """The origin in parentheses, to follow a name in a sentence."""
    place = origin(ad, attribute)
    return f" ({place})" if place else ""
