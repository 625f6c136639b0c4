"""The file and line that an attribute of a job or slot came from."""

from minipool.languages.classad import ClassAd


def origin(ad: ClassAd, attribute: str) -> str:
    """As "file:line". Empty for a default, and for an attribute that no file set."""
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
