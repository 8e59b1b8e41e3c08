"""The pretty-printer for unresolved syntax trees. Parsing its output gives the same tree."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import repeat

from fomaxent.core import logic
from fomaxent.language import syntax as s
from fomaxent.language.lexer import MEAN_KEYWORDS, is_identifier, parse_literal

# Precedence levels, ascending. A quantifier is lowest, since its scope extends to the end.
_QUANTIFIER, _IFF, _IMPLIES, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(11)


def unparse_node(node: s.Statement | s.Expression) -> str:
    """Return the source text of a statement or expression. `lowering.to_syntax` converts core logic for it."""
    return _format_statement(node) if isinstance(node, s.Statement) else _format_node(node)


def unparse_statements(statements: Iterable[s.Statement]) -> str:
    return "".join(f"{_format_statement(statement)}\n" for statement in statements)


def format_excerpt(node: s.Expression) -> str:
    """The start of an expression, for a message."""
    text = _format_node(node)
    return text if len(text) <= 60 else f"{text[:57]}..."


def quote_name(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in escaped) + '"'


def format_name(text: str, has_arguments: bool = False) -> str:
    """The name, in quotes if it needs them."""
    return text if is_identifier(text) and not (has_arguments and text in MEAN_KEYWORDS) else quote_name(text)


def format_call(head: str, arguments: Iterable[str]) -> str:
    """Return `head(a, b)`, or `head` alone if there is no argument. Nothing is quoted."""
    inner = ", ".join(arguments)
    return f"{head}({inner})" if inner else head


def format_number(value: Fraction) -> str:
    """The number exactly: as a decimal if it has one, and otherwise as a ratio."""
    if value.denominator == 1:
        return str(value.numerator)
    decimal_count = value.denominator.bit_length()
    digits, remainder = divmod(abs(value.numerator) * 10**decimal_count, value.denominator)
    if remainder or decimal_count > 3000:
        return f"{Decimal(value.numerator)}/{Decimal(value.denominator)}"  # `str` refuses very long integers
    sign, text = "-" * (value < 0), str(digits)
    if len(text) <= decimal_count - 5:
        return f"{sign}{f'{text[0]}.{text[1:]}'.rstrip('0').rstrip('.')}e{len(text) - decimal_count - 1}"
    text = text.rjust(decimal_count + 1, "0")
    return f"{sign}{text[:-decimal_count]}.{text[-decimal_count:].rstrip('0')}"


def _matches_value(text: str, value: Fraction) -> bool:
    """Return whether the source `text` denotes `value`; a number whose value was replaced keeps its old text."""
    numerator, _, denominator = text.removeprefix("-").partition("/")
    sign = -1 if text.startswith("-") else 1
    return bool(text) and sign * parse_literal(numerator, None) / parse_literal(denominator or "1", None) == value


def _format_statement(node: s.Statement) -> str:
    match node:
        case s.Domain():
            return _format_domain(node)
        case s.Declaration(kind, symbols):
            results = (f": {symbol.result}" if symbol.result else "" for symbol in symbols)
            return f"{kind} " + ", ".join(
                format_application(x.name, x.arguments) + r for x, r in zip(symbols, results, strict=True)
            )
        case s.Order(predicate):
            return f"order {_format_node(predicate)}"
        case s.Tolerance(value):
            return f"tolerance {_format_node(value)}"
        case s.TableStatement(name, sorts, entries, path):
            head = f"table {format_name(name, True)}({', '.join(sorts)})"
            if path is not None:
                return f"{head} from {quote_name(path)}"
            keys = (_format_list(key) if len(key) == 1 else f"({_format_list(key)})" for key, _ in entries)
            return f"{head} = {{{', '.join(f'{k}: {_format_node(e[1])}' for k, e in zip(keys, entries, strict=True))}}}"
        case s.Define(name, parameters, body):
            return (
                f"define {format_application(name, [_format_binders((x,)) for x in parameters])} = {_format_node(body)}"
            )
        case s.FactStatement(s.LiteralBlock() as block) | s.Observe(s.LiteralBlock() as block):
            from fomaxent.language.fact_blocks import iter_literals

            return "\n".join(_format_statement(type(node)(literal)) for literal in iter_literals(block, repeat(None)))
        case s.FactStatement(body) | s.BeliefStatement(body):
            return _format_node(body)
        case s.Observe(body):
            return f"observe {_format_node(body)}"
        case s.WeightStatement(value, body):
            return f"weight {_format_node(value, _SUM)}: {_format_node(body)}"
        case s.PropensityStatement(body, given, strength):
            suffix = "" if strength is None else f" strength {_format_node(strength)}"
            return f"propensity {_format_conditional(body, given)}{suffix}"
        case s.Closed(symbols):
            return "closed " + ", ".join(format_name(symbol.name) for symbol in symbols)
        case s.Independent(parts):
            return f"{_format_prefix(node)}independent {_format_list(parts)}"
        case s.Cause(causes, effects):
            return f"{_format_prefix(node)}cause {_format_list(causes)} -> {_format_list(effects)}"
        case s.Query(body, given, variables, where):
            return (
                "? "
                + (f"each {_format_range(variables, where)}: " if variables else "")
                + _format_conditional(body, given)
            )


def _format_domain(node: s.Domain) -> str:
    if node.path is not None:
        return f"domain {node.name} from {quote_name(node.path)}"
    if isinstance(node.size, range):
        extent = f"{node.size.start}..{node.size.stop - 1}"
    elif node.size is None:
        extent = f"{{{_format_list(node.names)}}}" + " or unknown" * node.accepts_unlisted
    else:
        extent = f"{node.size} including {_format_list(node.names)}" if node.names else str(node.size)
    return f"domain {node.name} = {extent}" if node.name else f"domain {extent}"


def format_application(name: str, arguments: Sequence[str], quoted: bool = False) -> str:
    """Return `format_call` of the symbol `name`, in quotes if it needs them or is `quoted`."""
    return format_call(quote_name(name) if quoted else format_name(name, bool(arguments)), arguments)


def _format_list(parts: Iterable[s.Expression], level: int = _QUANTIFIER) -> str:
    return ", ".join(_format_node(part, level) for part in parts)


def _format_binders(variables: s.Variables) -> str:
    return ", ".join(f"{x.name} in {x.sort}" if x.sort else x.name for x in variables)


def _format_range(variables: s.Variables, where: s.Expression | None) -> str:
    return _format_binders(variables) + ("" if where is None else f" where {_format_node(where, _IFF)}")


def _format_prefix(node: s.Cause | s.Independent) -> str:
    return f"forall {_format_range(node.variables, node.where)}: " if node.variables else ""


def _format_conditional(body: s.Expression, given: s.Expression | None) -> str:
    return _format_node(body) if given is None else f"{_format_node(body, _IFF)} | {_format_node(given)}"


def _format_node(node: s.Expression, level: int = _QUANTIFIER) -> str:
    text, own_level = _format_with_level(node)
    return text if own_level >= level else f"({text})"


def _format_with_level(node: s.Expression) -> tuple[str, int]:
    match node:
        case s.Name(text, arguments, quoted):
            return format_application(text, [_format_node(argument) for argument in arguments], quoted), _ATOM
        case s.Number(value, text):
            text = text if _matches_value(text, value) else format_number(value)
            return text, _PRODUCT if "/" in text else _SIGN
        case s.JointNode(parts):
            return _format_list(parts, _IFF), _ATOM
        case s.Placeholder():
            return "?", _ATOM
        case logic.Truth(truth):
            return str(truth).lower(), _ATOM
        case s.NotNode(body):
            return f"not {_format_node(body, _NOT)}", _NOT
        case s.AndNode(parts):
            return " and ".join([_format_node(part, _AND) for part in parts]) or "true", _AND
        case s.OrNode(parts):
            return " or ".join([_format_node(part, _OR) for part in parts]) or "false", _OR
        case s.Implies(left, right):
            return f"{_format_node(left, _OR)} -> {_format_node(right, _IMPLIES)}", _IMPLIES
        case s.IffNode(left, right):
            return f"{_format_node(left, _IFF)} <-> {_format_node(right, _IMPLIES)}", _IFF
        case s.Quantified(kind, variables, body, where):
            return f"{kind} {_format_range(variables, where)}: {_format_node(body)}", _QUANTIFIER
        case s.Compare(operator, left, right):
            return f"{_format_node(left, _SUM)} {operator} {_format_node(right, _SUM)}", _COMPARISON
        case s.Within(left, low, high):
            return f"{_format_node(left, _SUM)} in [{_format_list((low, high), _SUM)}]", _COMPARISON
        case s.Approx(left, right, width, index):
            sign = "~=" if index is None else f"~=[{index}]"
            margin = "" if width is None else f" +- {_format_node(width, _SUM)}"
            return f"{_format_node(left, _SUM)} {sign} {_format_node(right, _SUM)}{margin}", _COMPARISON
        case s.OneOf(left, options):
            return f"{_format_node(left, _SUM)} in {{{_format_list(options, _SUM)}}}", _COMPARISON
        case s.Add(parts):
            rest = [
                f" - {_format_node(x.body, _PRODUCT)}" if isinstance(x, s.Minus) else f" + {_format_node(x, _PRODUCT)}"
                for x in parts[1:]
            ]
            return _format_node(parts[0], _PRODUCT) + "".join(rest), _SUM
        case s.Minus(body):
            return f"-{_format_node(body, _ATOM if isinstance(body, s.Minus) else _SIGN)}", _SIGN
        case s.Multiply(parts):
            first = _format_node(parts[0], _SIGN if isinstance(parts[0], s.Multiply) else _PRODUCT)
            return " * ".join([first, *(_format_node(part, _SIGN) for part in parts[1:])]), _PRODUCT
        case s.Divide(left, right):
            return f"{_format_node(left, _PRODUCT)} / {_format_node(right, _SIGN)}", _PRODUCT
        case s.Modulo(left, right):
            return f"{_format_node(left, _PRODUCT)} mod {_format_node(right, _SIGN)}", _PRODUCT
        case s.Successor(kind, order, distance, arguments):
            suffix = "" if distance is None else f", {_format_node(distance, _SUM)}"
            return f"{kind}[{format_name(order)}{suffix}]({_format_list(arguments)})", _ATOM
        case s.CountNode(variables, body):
            return (
                f"count[{_format_binders(variables)}]({_format_node(body)})"
                if variables
                else f"[{_format_node(body)}]",
                _ATOM,
            )
        case s.Proportion(variables, body, given) | s.SumNode(variables, body, given):
            word = "sum" if isinstance(node, s.SumNode) else "prop"
            return f"{word}[{_format_binders(variables)}]({_format_conditional(body, given)})", _ATOM
        case s.Reduction(kind, variables, (body,), given):
            return f"{kind}[{_format_binders(variables)}]({_format_conditional(body, given)})", _ATOM
        case s.Probability(body, given) | s.ExpectationNode(body, given):
            return f"{'P' if isinstance(node, s.Probability) else 'E'}({_format_conditional(body, given)})", _ATOM
    raise TypeError(f"{type(node).__name__} occurs only in resolved trees, and cannot be printed")
