"""Writes the reference page: `python -m minipool.languages.config.reference > docs/settings.md`."""

from minipool.languages.config.defaults import GROUPS
from minipool.languages.config.setting import Setting
from minipool.languages.config.stock import STOCK_MACROS

_INTRODUCTION = """\
# Settings

Every setting that minipool acts on. [Configuration](configuration.md) describes the language.
An integer or number may be an expression, such as `10 * $(MINUTE)`. A setting with no default is
unset. [Machine policy](machine-policy.md) and [fair share](fair-share.md) show the settings at
work, and the [glossary](glossary.md) explains their terms.

This page is generated: `python -m minipool.languages.config.reference > docs/settings.md`.
"""


def reference_page() -> str:
    lines = [_INTRODUCTION]
    for title, settings in GROUPS.items():
        lines += [f"## {title}", "", "| Name | Default | Kind | Meaning |", "|---|---|---|---|"]
        lines += [*map(_setting_row, settings), ""]
    lines += ["## Stock macros", "", "For your own values to build on.", ""]
    lines += ["| Name | Value |", "|---|---|"]
    lines += [_row(f"`{name}`", f"`{value}`") for name, value in STOCK_MACROS.items()]
    return "\n".join(lines)


def _setting_row(setting: Setting) -> str:
    kind = " or ".join(f"`{choice}`" for choice in setting.choices) or setting.kind.value
    if setting.minimum is not None:
        kind += f" ≥ {setting.minimum}"
    default = f"`{setting.default}`" if setting.default else ""
    return _row(f"`{setting.name}`", default, kind, setting.meaning)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(reference_page())
