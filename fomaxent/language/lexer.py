"""The lexer: splits text into one list of tokens for each statement.

It is hand-written, not lark's, because most keywords are contextual and statement termination has its own rule.
"""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import count, repeat

from fomaxent.core.errors import InputError, IntractableError, Position
from fomaxent.core.unicode_text import replace_no_break_spaces
from fomaxent.language.diagnostics import make_character_error
from fomaxent.language.limits import MAX_BRACKETS, MAX_DIGITS, MAX_EXPONENT

type Line = tuple[str, int, str]  # its file, its number and its text

_SPELLINGS = {
    "not": "~ ! ¬",
    "and": "& && ∧",
    "or": "∨",
    "->": "-> => → ⇒ ⟶ ⟹",
    "<->": "<-> <=> ↔ ⇔ ⟷ ⟺",
    "forall": "∀",
    "exists": "∃",
    "exists!": "∃!",
    "true": "⊤",  # noqa: RUF001
    "false": "⊥",
    "infinite": "∞",
    "in": "∈",
    "=": "= ==",
    "!=": "!= ≠",
    "<=": "<= ≤ ⩽",
    ">=": ">= ≥ ⩾",
    "~=": "~= ≈",
    "+-": "+- +/- ±",
    "-": "- − –",
    "*": "* × ⋅",
    "|": "| \N{DIVIDES}",
    "..": "..",
} | {sign: sign for sign in "<>+/()[]{},:?.;"}
_SIGNS = {spelling: sign for sign, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_KINDS = (
    dict.fromkeys(("forall", "exists", "exists!"), "QUANTIFIER")
    | dict.fromkeys(("!=", "<", "<=", ">", ">="), "RELATION")
    | dict.fromkeys(("true", "false"), "TRUTH")
)
RESERVED = frozenset(("not", "and", "or", "forall", "exists", "exists!", "true", "false"))  # in any letter case
MEAN_KEYWORDS = frozenset(("P", "Pr", "E"))
_OPENERS = {")": "(", "]": "[", "}": "{"}
_CLOSERS = {opener: closer for closer, opener in _OPENERS.items()}
_CONTINUATION_KINDS = frozenset(("not", "and", "or", "->", "<->", ",", ":", "|", "+", "-", "*", "/"))
_ENDS_OPERAND = frozenset(("NAME", "STRING", "NUMBER", "TRUTH", "infinite", ")", "]", "}"))
_INFIX_WORDS = frozenset(("in", "where", "including", "from", "mod"))
_DECLARATION_KEYWORDS = frozenset(
    ("domain", "predicate", "constant", "function", "closed", "table", "define", "independent")
)
_LOGICAL = frozenset(("not", "and", "or", "->", "<->", "QUANTIFIER", "RELATION", "=", "~=", "in"))
_KEYWORDS = _DECLARATION_KEYWORDS | {"tolerance", "weight", "propensity", "observe", "order", "cause"}
_AGGREGATES = frozenset(("count", "prop", "sum", "max", "min", "argmax", "argmin"))
_SUCCESSORS = frozenset(("next", "circular"))
CONTEXTUAL_KEYWORDS = (
    _KEYWORDS | MEAN_KEYWORDS | _INFIX_WORDS | _AGGREGATES | _SUCCESSORS | {"strength", "each", "infinite"}
)
# The kind and the canonical text of each sign, reserved word and contextual keyword.
_FIXED_TOKENS = {
    spelling: (_KINDS.get(text, text), text) for spelling, text in (_SIGNS | {word: word for word in RESERVED}).items()
} | {word: ("NAME", word) for word in CONTEXTUAL_KEYWORDS}

_SPACE = r"\s\u200b\u200e\u200f\u2060\ufeff"  # with the invisible characters that pasted text brings
_NOT_IN_WORD = _SPACE + "“”„" + "".join(sign[0] for sign in _SIGNS if not sign.isascii())
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = rf"(?:{_DIGITS}(?:\.{_DIGITS})?|\.{_DIGITS})(?:[eE][+-]?[0-9]+)?(?:\s?%)?"
_TOKEN = re.compile(
    rf"""([{_SPACE}]*+)(?:
      ([(),]|(?i:exists!)|[^\x00-@\[-^`{{-\x7f{_NOT_IN_WORD}][^\x00-/:-@\[-^`{{-\x7f{_NOT_IN_WORD}]*)  # the commonest
    | ({_NUMBER})
    | ({"|".join(map(re.escape, sorted(_SIGNS, key=len, reverse=True)))}
      |"(?:[^"\\]|\\.)*+"|[“„][^"“”]*["“”]|"[^"“”]*”|[^\#])  # a sign, a string or a stray character
    | \#.*|$)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r'\\(["\\])|\\u\{(?!0*d[89a-f]..\})(10[0-9a-f]{4}|[0-9a-f]{1,5})\}')


class Token:
    """A token. `kind` is a terminal of the grammar: its literal, or its name if it has none."""

    __slots__ = ("end", "kind", "line", "start", "text")

    def __init__(self, kind: str, text: str, line: Line, start: int, end: int) -> None:
        self.kind = kind
        self.text = text
        self.line = line
        self.start = start
        self.end = end

    @property
    def position(self) -> Position:
        file, number, text = self.line
        return tuple.__new__(Position, (file, number, self.start + 1, text, self.end - self.start))  # twice as fast

    @property
    def lexeme(self) -> str:
        return self.line[2][self.start : self.end]


def is_identifier(text: str) -> bool:
    """Return whether `text` is a valid name without quotes. Persian and Indic words contain zero-width joiners."""
    return text.replace("\u200c", "").replace("\u200d", "").isidentifier() and text.lower() not in RESERVED


def parse_literal(text: str, position: Position | None) -> Fraction:
    """The exact value of a NUMBER token."""
    integer_part, _, decimals = text.partition(".")
    if (digits := integer_part + decimals).isdigit() and len(text) < MAX_EXPONENT:
        return Fraction(int(digits), 10 ** len(decimals))
    mantissa, _, exponent = text.replace("_", "").rstrip("%").strip().lower().partition("e")
    if len(mantissa) > MAX_DIGITS:
        raise IntractableError(
            f"this number has more than {MAX_DIGITS} digits, which is the limit", position, "round it"
        )
    if len(exponent) <= 5:
        number, scale = Decimal(f"{mantissa}e{exponent or 0}"), 2 * text.endswith("%")
        if not number or abs(number.adjusted() - scale) <= MAX_EXPONENT:
            return Fraction(number) / Fraction(10) ** scale
    raise IntractableError(f"this number is outside the limits 1e-{MAX_EXPONENT} to 1e{MAX_EXPONENT}", position)


def iter_lines(text: str, file: str, first_line: int = 1) -> Iterator[Line]:
    lines = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return zip(repeat(file), count(first_line), lines)


def split_statements(text: str, file: str, as_query: bool = False) -> list[list[Token]]:
    lines = iter_lines(text, file)
    return [tokens for line in lines if (tokens := scan_statement(line, lines, as_query))]


def scan_statement(line: Line, following: Iterator[Line], as_query: bool = False) -> list[Token]:
    """Return the tokens of the statement that starts at `line`, with balanced brackets and no closing `.` or `;`.

    It consumes continuation lines from `following`. `as_query` supplies a missing `?`.
    """
    tokens: list[Token] = []
    open_brackets: list[Token] = []
    has_keyword = _scan_line(line, tokens, open_brackets) or as_query
    if not tokens:
        return tokens
    while (open_brackets or _is_continued(tokens)) and (continuation := next(following, None)):
        has_keyword |= _scan_line(continuation, tokens, open_brackets)
    if open_brackets:
        raise _make_unclosed_error(open_brackets[0])
    if len(tokens) > 1 and tokens[-1].kind in ".;":
        tokens.pop()
    return _mark_keywords(tokens, as_query) if has_keyword else tokens


def _is_continued(tokens: list[Token]) -> bool:
    """Return whether the statement continues on the next line.

    Only a declaration continues after `=`, so that a belief that lacks its number does not consume the next line.
    """
    last = tokens[-1].kind
    return last in _CONTINUATION_KINDS or (
        last == "=" and tokens[0].text in _DECLARATION_KEYWORDS and tokens[1].kind == "NAME"
    )


def _scan_line(line: Line, tokens: list[Token], open_brackets: list[Token]) -> bool:
    """Append the tokens of `line`. Return whether any of them may be a contextual keyword."""
    end, has_keyword = 0, False
    # `findall` is faster, but would tokenise the whole of a huge line before its first error.
    matches = _TOKEN.findall(line[2]) if len(line[2]) < 10**6 else (x.groups("") for x in _TOKEN.finditer(line[2]))
    for space, word, number, other in matches:
        if not (text := word or number or other):
            break
        start = end + len(space)
        end = start + len(text)
        if text in _FIXED_TOKENS:
            kind, text = _FIXED_TOKENS[text]
            tokens.append(token := Token(kind, text, line, start, end))
            if kind in _CLOSERS:
                open_brackets.append(token)
                if len(open_brackets) > MAX_BRACKETS:
                    message = f"more than {MAX_BRACKETS} brackets are open at once from here on, which is the limit"
                    raise IntractableError(message, open_brackets[0].position, "close them, or nest less deeply")
            elif kind in _OPENERS:
                if not open_brackets or open_brackets[-1].kind != _OPENERS[kind]:
                    raise _make_closer_error(token, open_brackets)
                open_brackets.pop()
            elif kind == "NAME" or kind == "~=":
                has_keyword = True
        elif word:
            if (lowered := text.lower()) in RESERVED:
                tokens.append(Token(_KINDS.get(lowered, lowered), lowered, line, start, end))
            elif text.isascii() or is_identifier(text):
                tokens.append(Token("NAME", text, line, start, end))
            else:
                start += next((i for i, c in enumerate(text) if not is_identifier(f"a{c}")), 0)
                raise make_character_error(Token("", text, line, start, start + 1).position)
        elif number:
            tokens.append(Token("NUMBER", text, line, start, end))
        elif len(text) > 1:
            text = replace_no_break_spaces(text[1:-1])
            if "\\" in text:
                text = _ESCAPE.sub(lambda escape: escape[1] or chr(int(escape[2], 16)), text)
            tokens.append(Token("STRING", text, line, start, end))
        else:
            raise make_character_error(Token("", text, line, start, end).position)
    return has_keyword


def _make_closer_error(token: Token, open_brackets: list[Token]) -> InputError:
    position = token.position
    if not open_brackets:
        fix = f"remove it, or add its `{_OPENERS[token.text]}`"
        return InputError(f"this `{token.text}` closes nothing", position, fix)
    detail = f" before the `{token.text}` at line {position.line}, column {position.column}"
    return _make_unclosed_error(open_brackets[-1], detail)


def _make_unclosed_error(opener: Token, detail: str = "") -> InputError:
    fix = f"add the missing `{_CLOSERS[opener.text]}`"
    return InputError(f"this `{opener.text}` is not closed{detail}", opener.position, fix)


def _mark_keywords(tokens: list[Token], as_query: bool) -> list[Token]:
    if as_query and tokens[0].kind != "?":
        tokens.insert(0, Token("?", "?", tokens[0].line, tokens[0].start, tokens[0].end))
    first = tokens[0]
    if first.kind == "NAME" and first.text in _KEYWORDS and len(tokens) > 1 and _starts_with_keyword(tokens):
        first.kind = first.text
    before = ""
    for index, token in enumerate(tokens):
        if (text := token.text) in CONTEXTUAL_KEYWORDS and token.kind == "NAME":
            after = tokens[index + 1].kind if index + 1 < len(tokens) else ""
            if text in MEAN_KEYWORDS and after == "(":
                token.kind = "MEAN"
            elif after == "[" and text in _AGGREGATES:
                token.kind = "AGGREGATE"
            elif after == "[" and text in _SUCCESSORS:
                token.kind = "SUCCESSOR"
            elif (
                (text in _INFIX_WORDS and before in _ENDS_OPERAND)
                or (text in ("cause", "independent") and before == ":" and _is_item(tokens, index + 1))
                or (text == "strength" and first.kind == "propensity" and before in _ENDS_OPERAND)
                or (text == "each" and before == "?" and after == "NAME" and not _is_membership(tokens, index + 1))
                or (text == "infinite" and first.kind == "domain" and before in ("domain", "=") and after != "=")
            ):
                token.kind = text
        elif before == "~=" and [x.kind for x in tokens[index : index + 3]] == ["[", "NUMBER", "]"]:
            token.kind = "_INDEX"
        before = token.kind
    return tokens


def _is_membership(tokens: list[Token], index: int) -> bool:
    return tokens[index].text == "in" and index + 1 < len(tokens) and tokens[index + 1].kind in "[{"


def _is_item(tokens: list[Token], index: int) -> bool:
    """Return whether `tokens[index]` starts the items of a `cause` or `independent` statement under a quantifier."""
    is_name = index < len(tokens) and tokens[index].kind in ("NAME", "STRING")
    return is_name and tokens[0].kind == "QUANTIFIER" and not _is_membership(tokens, index)


def _starts_with_keyword(tokens: list[Token]) -> bool:
    """Whether the first word is a keyword, as in `closed door`, or a name, as in `closed(door)`."""
    word, after = tokens[0].text, tokens[1].kind
    if after in ("NAME", "STRING", "NUMBER", "{", "[", "?", "infinite", "not", "QUANTIFIER", "TRUTH"):
        is_remainder = tokens[1].text == "mod" and len(tokens) > 2 and tokens[2].kind == "NUMBER"
        return not is_remainder and not _is_membership(tokens, 1)
    if word == "domain":
        return after == "-" and any(token.kind == ".." for token in tokens)
    if word == "weight" and after in "(+-":
        return next((token.kind for token in tokens if token.kind in _LOGICAL or token.kind == ":"), "") == ":"
    if word == "observe" and after in "(-" and tokens[1].start > tokens[0].end:
        return True
    if word == "observe" and after == "(":  # `observe(a or b)` cannot be an atom
        depth = 0
        for token in tokens[1:]:
            depth += (token.kind == "(") - (token.kind == ")")
            if depth == 0 or token.kind in _LOGICAL:
                return depth > 0
    return word == "tolerance" and after == "-" and len(tokens) == 3
