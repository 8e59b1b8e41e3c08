"""Hints that are generated from the user's own statements, so that they can be applied verbatim."""

from fomaxent.core.problem import Symbol
from fomaxent.language import syntax as s
from fomaxent.language.diagnostics import MISSING_FUNCTIONS
from fomaxent.language.printer import format_application, format_excerpt, format_name, unparse_node
from fomaxent.language.signature import Signature

_MAX_ARGUMENTS = 6  # the replacement for `max` is quadratic in their number
_MAX_LISTED_NAMES = 30


def suggest_predicates(signature: Signature, *new: Symbol) -> str:
    """The hint to declare `new`. One declaration disables implicit predicates, so it must list those too."""
    implicit = [x for x in signature.symbols.values() if not x.result and signature.has_implicit_predicates]
    if len(implicit) > _MAX_LISTED_NAMES:
        return "declare it, and every other predicate, in a `predicate` line"
    listed = (format_application(x.name, x.arguments) for x in (*implicit, *new))
    return f"declare {'all predicates' if implicit else 'it'}: `predicate {', '.join(listed)}`"


def suggest_individuals(signature: Signature, sort_name: str | None, *new: str) -> str:
    """The hint to add `new` to a domain. `including` disables implicit names, so it must list those too."""
    sort = signature.sorts.get(sort_name or "")
    if sort is None:
        return "list it in the declaration of its domain"
    if sort.values is not None:
        return f"use a value of `{sort.name}`, or extend that domain"
    if sort.size is not None and len(sort.indices) + len(new) > sort.size:
        return f"add it to the names of `{sort.name}`, and increase the domain's size if it states one"
    if len(sort.indices) > _MAX_LISTED_NAMES:
        return "list it, and every other name, in the domain after `including`"
    return f"list the names in the domain: `including {', '.join(map(format_name, (*sort.indices, *new)))}`"


def suggest_rewrite(call: s.Name, has_mean: bool) -> str:
    """The hint for a `call` to one of `MISSING_FUNCTIONS`. `has_mean` says whether it contains P(...) or E(...)."""
    function = call.text.lower()
    if has_mean and function in ("abs", "max", "min"):
        if function == "abs":
            interval = f"{unparse_node(call.arguments[0])} in [-0.1, 0.1]"
            return f"in a belief, bound both sides, as in `{interval}`; in a query, ask for the signed value"
        operator = "<=" if function == "max" else ">="
        bounds = " and ".join(f"{unparse_node(argument)} {operator} 0.5" for argument in call.arguments)
        return f"in a belief, bound each argument, as in `{bounds}`; in a query, ask for each"
    operands = [
        unparse_node(x) if isinstance(x, (s.Name, s.Number)) else f"({unparse_node(x)})" for x in call.arguments
    ]
    match function, operands:
        case "abs", [a]:
            replacement = f"{a} * ([{a} > 0] - [{a} < 0])"
        case (("max" | "min"), [_, _, *_]) if len(operands) <= _MAX_ARGUMENTS:
            replacement = _write_extremum(operands, ">" if function == "max" else "<")
        case ("var", [a as b]) | ("cov", [a, b]):
            replacement = f"E({a} * {b}) - E({a}) * E({b})"
        case _:
            return MISSING_FUNCTIONS[function]
    return f"{'in a query, ' * (function in ('var', 'cov'))}write `({replacement})` for `{format_excerpt(call)}`"


def _write_extremum(operands: list[str], operator: str) -> str:
    """Each operand times the indicator that it is the first extremal one."""
    terms = []
    for i, operand in enumerate(operands):
        tests = (f"{operand} {operator}{'=' * (i < j)} {other}" for j, other in enumerate(operands) if i != j)
        terms.append(f"{operand} * [{' and '.join(tests)}]")
    return " + ".join(terms)
