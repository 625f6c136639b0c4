"""Whether the nodes of a gang can work in one folder, going by their ads. No I/O.

Ads differ through `$(Node)` and between kinds of node. They cannot share if one name in the folder
would have two meanings: two inputs that arrive under it, or two places that it is remapped to.
"""

from minipool.protocol.job_ad import plan
from minipool.protocol.message import Ad

_LISTS = ("TransferInput", "TransferOutput", "TransferCheckpoint")


class SharedFolder:
    """A folder of `node`, and the ads of the nodes that work in it."""

    def __init__(self, node: int, ad: Ad) -> None:
        self.node = node
        self._ads = [ad]
        self._meanings = _meanings(ad)

    def admit(self, ad: Ad) -> bool:
        """Adds a node, unless its ad contradicts the others."""
        meanings = _meanings(ad)
        if any(self._meanings.get(key, value) != value for key, value in meanings.items()):
            return False
        self._ads.append(ad)
        self._meanings |= meanings
        return True

    def attributes(self) -> Ad:
        """What the first node's ad needs, to move the files of all the nodes."""
        first = self._ads[0]
        merged = {name: ",".join(self._entries(name)) for name in _LISTS}
        remaps = (ad.get("TransferOutputRemaps") for ad in self._ads)
        merged["TransferOutputRemaps"] = ";".join(dict.fromkeys(filter(None, remaps)))
        programs = (ad["Cmd"] for ad in self._ads if plan.moves(ad, "Executable"))
        own = first["Cmd"] if plan.moves(first, "Executable") else None
        merged["GuestCmds"] = ",".join(path for path in dict.fromkeys(programs) if path != own)
        return {name: value for name, value in merged.items() if value and value != first.get(name)}

    def _entries(self, attribute: str) -> dict[str, None]:
        return {entry: None for ad in self._ads for entry in plan.listed(ad, attribute) or ()}


def private_names(ads: list[Ad]) -> list[str]:
    """The names that mean different files on different nodes. "" stands for every name."""
    first: dict[tuple[str, str], object] = {}
    differing = (
        name
        for ad in ads
        for (kind, name), value in _meanings(ad).items()
        if first.setdefault((kind, name), value) != value
    )
    return list(dict.fromkeys(differing))


def _meanings(ad: Ad) -> dict[tuple[str, str], object]:
    """What each name in the folder stands for in this ad, by kind and name."""
    sources: dict[str, set[str]] = {}
    for item in plan.inputs(ad):
        sources.setdefault(item.name, set()).add(item.path)
    listing = [plan.listed(ad, name) is None for name in ("TransferOutput", "TransferCheckpoint")]
    rules = (ad["Iwd"], plan.preserves_paths(ad), plan.has_nested_output(ad), listing)
    uploads = (ad.get("OutputDestination"), ad.get("TransferPlugins"))
    meanings: dict[tuple[str, str], object] = {("rules", ""): (rules, uploads)}
    meanings |= {("input", name): paths for name, paths in sources.items()}
    return meanings | {("remap", name): path for name, path in plan.remaps(ad).items()}
