"""Unicode normalisation of the names and numbers that people type."""

import re
import unicodedata


def normalize_text(text: str) -> str:
    """NFKC, except that a superscript, subscript or fraction after a digit stays distinct: `10³` is not `103`."""
    if text.isascii():
        return text

    def escape_suffix(match: re.Match[str]) -> str:
        return f"^{match[0]}" if unicodedata.category(match[0]) == "No" else match[0]

    return unicodedata.normalize("NFKC", re.sub(r"(?<=[\d.,])[^\x00-\x7f]", escape_suffix, text))


def replace_no_break_spaces(name: str) -> str:
    """They look like any other space, so they must not tell two names apart."""
    return name.replace("\u00a0", " ").replace("\u202f", " ")
