"""Lines of the configuration that have no effect."""

from collections import Counter
from collections.abc import Iterator

from minipool.cli.doctor.finding import Finding, PoolFacts
from minipool.languages.config import Config, Note
from minipool.languages.config.unused import unused_lines


def unused_settings(facts: PoolFacts) -> Iterator[Finding]:
    """Finds lines with no effect. One that every daemon reads must be unused by all of them."""
    configs = [config for config in (facts.config, *facts.node_configs.values()) if config]
    complaints = Counter(note for config in configs for note in unused_lines(config))
    for note, count in complaints.items():
        if note.code in ("incomplete", "warning") or count >= _readers(note, configs):
            yield Finding(
                "misspelt_setting" if note.code == "typo" else "unused_setting",
                "note" if note.code == "irrelevant" else "warning",
                str(note),
                fix=f"Write {note.nearest}." if note.code == "typo" else "",
                setting=note.name,
                origin=str(note.origin or ""),
            )


def _readers(note: Note, configs: list[Config]) -> int:
    return sum(config.origin(note.name) == note.origin for config in configs)
