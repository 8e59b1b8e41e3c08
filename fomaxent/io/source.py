"""Source files in other tools' formats: parsing with lark, and source positions."""

import functools
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import lark

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import InputError, Position
from fomaxent.core.number_text import parse_number
from fomaxent.language.parser_cache import load_parser
from fomaxent.language.syntax import Number

type Tree = lark.Tree[lark.Token]
type Branch = Tree | lark.Token
# A pattern that shows a feature of the format which the grammar leaves out, and the feature's name.
type Unsupported = Sequence[tuple[str, str]]

MAX_DIGITS = 18  # of a size or a count

_C_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(\*/|\Z)', re.DOTALL)


@functools.cache
def _get_parser(grammar: str, start: str) -> lark.Lark:
    return load_parser(Path(__file__).with_name(f"{grammar}.lark"), start=start, maybe_placeholders=False)


def get_terminal_pattern(grammar: str, start: str, terminal: str) -> str:
    """Return the regular expression of `terminal`, as an atomic group: a lexer never backtracks into a token."""
    return f"(?>{_get_parser(grammar, start).get_terminal(terminal).pattern.to_regexp()})"


def get_subtrees(tree: Tree) -> list[Tree]:
    return [child for child in tree.children if isinstance(child, lark.Tree)]


def get_tokens(tree: Tree) -> list[lark.Token]:
    return [child for child in tree.children if isinstance(child, lark.Token)]


def walk_tree(tree: Tree) -> Iterator[Tree]:
    return tree.iter_subtrees_topdown()  # type: ignore[no-any-return, no-untyped-call]


class SourceFile:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self._counted_offset, self._counted_line = 0, 1

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def get_position(self, branch: Branch) -> Position:
        """Return the position of a token, or of the first token of a tree."""
        while isinstance(branch, lark.Tree):
            branch = branch.children[0]
        return self._make_position(branch.line or 1, branch.column or 1, len(branch.rstrip()))

    def find_line_number(self, offset: int) -> int:
        """Return the line of `offset`. It counts on from the previous call, so ascending offsets take one pass."""
        start, line = (self._counted_offset, self._counted_line) if offset >= self._counted_offset else (0, 1)
        self._counted_offset, self._counted_line = offset, line + self.text.count("\n", start, offset)
        return self._counted_line

    def locate_offset(self, offset: int) -> Position:
        start = self.text.rfind("\n", 0, offset) + 1
        line = self.text[start : offset + 200].partition("\n")[0]
        return Position(self.file, self.find_line_number(offset), offset - start + 1, line)

    def _make_position(self, line: int, column: int, width: int = 1) -> Position:
        return Position(self.file, line, column, self.lines[line - 1], width)

    def make_error_at(self, branch: Branch, message: str, fix: str | None = None) -> InputError:
        return InputError(message, self.get_position(branch), fix)

    def make_unsupported_error(self, feature: str, branch: Branch, fix: str | None = None) -> InputError:
        return self.make_error_at(branch, f"{feature} are not supported", fix)

    def check_nesting(self, branch: Branch, depth: int, max_depth: int) -> None:
        if depth > max_depth:
            message = f"this formula is nested more than {max_depth} deep"
            raise self.make_error_at(branch, message, "split it into several")

    def parse_number(self, token: Branch) -> Fraction:
        value = parse_number(str(token))
        if value is None:
            fix = "write at most 400 digits, a magnitude from 1e-999 to 1e300, and no zero denominator"
            raise self.make_error_at(token, "this number cannot be read", fix)
        return value

    def make_number(self, token: Branch) -> Number:
        return Number(self.parse_number(token), position=self.get_position(token))

    def parse_integer(self, token: Branch) -> int:
        if len(str(token)) > MAX_DIGITS:
            raise self.make_error_at(token, f"this integer is over the limit of {MAX_DIGITS} digits")
        return int(str(token))

    def strip_comments(self) -> str:
        """The text with spaces in place of its `//` and `/* */` comments, so that positions are preserved."""

        def blank_comment(match: re.Match[str]) -> str:
            if match[1] == "":
                position = self.locate_offset(match.start())._replace(width=2)
                raise InputError("this comment is never closed", position, "end it with */")
            return match[0] if match[0][0] == '"' else re.sub(r"[^\n]", " ", match[0])

        return _C_COMMENT.sub(blank_comment, self.text) if "//" in self.text or "/*" in self.text else self.text

    def parse_tree(self, text: str, grammar: str, start: str, hint: str, unsupported: Unsupported = ()) -> Tree:
        """`text` is the source's own, or that without its comments. `hint` says what the format looks like."""
        parser = _get_parser(grammar, start).parse_interactive(text)
        token = None
        try:
            for count, token in enumerate(parser.iter_parse()):  # noqa: B007 (the last token locates the end)
                if not count % 4096:
                    check_deadline()
            return parser.feed_eof(token)  # type: ignore[no-any-return, no-untyped-call]
        except lark.UnexpectedToken as error:
            found, line, column = str(error.token), error.line, error.column
            if error.token.type == "$END":
                last = self.get_position(token) if token else self._make_position(1, 1)
                line, column = last.line, last.column + last.width
        except lark.UnexpectedCharacters as error:
            found, line, column = error.char, error.line, error.column
        position = self._make_position(line, column, len(found.strip()))
        for pattern, feature in unsupported:
            if re.search(pattern, text.split("\n")[line - 1][:2000]):
                raise InputError(f"{feature} are not supported", position)
        description = repr(found.strip()[:40]) if found.strip() else "end of line" if found else "end of file"
        raise InputError(f"unexpected {description}", position, hint)
