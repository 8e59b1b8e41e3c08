"""Serialises bases and fitted models as self-contained `.kb` text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product
from types import MappingProxyType

from fomaxent.causal.compilation import CompiledBase
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, IntractableError
from fomaxent.core.fresh_names import make_fresh_names
from fomaxent.core.problem import Problem, Vocabulary, Weight
from fomaxent.grounding.evidence import iter_violations
from fomaxent.io.frozen_model import merge_weights
from fomaxent.language import CheckedBase, syntax, unparse_node
from fomaxent.language.declarations import make_individual
from fomaxent.language.lexer import parse_literal
from fomaxent.language.signature import get_reserved_names
from fomaxent.language.syntax import DeclarationKind, Statement, make_conjunction
from fomaxent.lowering import lower_base, to_syntax

# Strings and names match too, so that no digits inside one are taken for a number.
_EXTREME_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|[^\W\d]\w*+|([\d.]++e-?\d{3,}|[\d.]{300,}+)|[\d.]++')


def format_base(base: CheckedBase) -> str:
    """Return the text of `base`, with its size overrides and the tables that it read inlined."""
    kinds = syntax.Domain | syntax.Declaration | syntax.Tolerance | syntax.TableStatement
    return _format_paragraphs(
        build_declarations(base), [each for each in base.statements if not isinstance(each, kinds)]
    )


def format_fitted(base: CheckedBase, fitted: Problem) -> str:
    """Return the text of `base` with its beliefs replaced by the facts and weights of `fitted`, so that it needs no
    fit.
    """
    vocabulary = fitted.vocabulary
    kinds = syntax.FactStatement | syntax.Order | syntax.Closed | syntax.Observe | syntax.Define
    has_mechanisms = False
    if isinstance(base, CompiledBase):
        if base.assignments:
            message = "the base's statements do not describe a model after an intervention"
            raise DeclinedError(message, fix="write the original model, and ask with `| do(...)`")
        has_mechanisms = all(isinstance(each, syntax.Observe) for each in base.resolved[base.compiled_count :])
        base = base.restore_source().remove_cause_lines()
    # A definition can make a belief look like a fact.
    beliefs = {each.position for each in base.resolved if isinstance(each, syntax.BeliefStatement) and each.position}
    stated: list[syntax.Statement] = [
        each for each in base.statements if isinstance(each, kinds) and each.position not in beliefs
    ]
    # A weight of log(0) amounts to a fact, which has to be restated because the weights are replaced.
    replaced = {each.position for each in base.statements if isinstance(each, syntax.WeightStatement)}
    kept_facts = (fact for fact in lower_base(base).facts if fact.source not in replaced)
    known = {part for fact in kept_facts for part in logic.get_conjuncts(fact.formula)}
    forced = (part for fact in fitted.facts for part in logic.get_conjuncts(fact.formula) if part not in known)
    formulas, merged_weights = list(dict.fromkeys(forced)), merge_weights(fitted)
    support = [syntax.FactStatement(to_syntax(vocabulary, formula)) for formula in formulas]
    reserved = get_reserved_names(base.signature)
    weights = [_build_weight(weight, vocabulary, reserved) for weight in merged_weights]
    if has_mechanisms:  # normalised weights are their own mechanisms; a fact could not be about an effect alone
        stated += [each for each in base.statements if isinstance(each, syntax.Cause)]
        zero = syntax.Name("log", (syntax.Number(Fraction(0)),))
        violations = (Weight(Fraction(0), count) for formula in formulas for count in iter_violations(formula))
        weights += [replace(_build_weight(weight, vocabulary, reserved), value=zero) for weight in violations]
        support = []
    queries = [each for each in base.statements if isinstance(each, syntax.Query)]
    unnamed = _find_unnamed_labels(vocabulary, [*formulas, *(weight.count for weight in merged_weights)])
    return _format_paragraphs(build_declarations(base, unnamed), stated, support, weights, queries)


def _find_unnamed_labels(vocabulary: Vocabulary, nodes: Iterable[logic.Node]) -> dict[str, list[str]]:
    """Return, by sort, the labels of the unnamed individuals in `nodes`, which need names in the output."""
    found = sorted({(x.sort, x.index) for node in nodes for x in vocabulary.iter_named(node)})
    return {
        name: [sort.get_label(index) for owner, index in found if owner == name and index >= len(sort.names)]
        for name, sort in vocabulary.sorts.items()
    }


def _build_weight(weight: Weight, vocabulary: Vocabulary, reserved: set[str]) -> syntax.WeightStatement:
    variables, body = weight.count.variables, weight.count.body
    inner = (v.name for v in logic.list_bound_variables(body))
    names = make_fresh_names(len(variables), {*reserved, *inner})
    renamed = [logic.Variable(name, variable.sort) for name, variable in zip(names, variables, strict=True)]
    body = logic.substitute_terms(body, dict(zip(variables, renamed, strict=True)))
    written = to_syntax(vocabulary, body)
    if len(vocabulary.sorts) > 1:
        # A weight cannot declare sorts, so a variable that is no symbol's argument gets a typed witness.
        typed = {
            x for node in logic.walk_tree(body) if isinstance(node, logic.Atom | logic.Apply) for x in node.arguments
        }
        witnesses = ((v, logic.Variable(f"{v.name}_", v.sort)) for v in renamed if v not in typed)
        hints = [to_syntax(vocabulary, logic.Exists((other,), logic.Equal(other, v))) for v, other in witnesses]
        written = make_conjunction([*hints, written])
    return syntax.WeightStatement(syntax.Number(weight.value), written)


def build_declarations(
    base: CheckedBase, unnamed_labels: Mapping[str, Sequence[str]] = MappingProxyType({})
) -> list[Statement]:
    signature = base.signature
    listed = {each.name: each for each in base.statements if isinstance(each, syntax.Domain) and each.size is None}
    lines: list[Statement] = []
    for sort in signature.sorts.values():
        if isinstance(sort.values, range):
            lines.append(syntax.Domain(sort.name, sort.values))
        else:
            stated = listed.get(sort.name, listed.get(None)) if len(sort.names) == sort.size else None
            names = tuple(map(make_individual, (*sort.names, *unnamed_labels.get(sort.name, ()))))
            if stated is None:
                lines.append(syntax.Domain(sort.name, sort.size or "infinite", names))
            else:
                lines.append(syntax.Domain(sort.name, None, names, accepts_unlisted=stated.accepts_unlisted))
    for symbol in signature.symbols.values():
        declared = (syntax.DeclaredSymbol(symbol.name, symbol.arguments, symbol.result),)
        kind: DeclarationKind = "predicate" if not symbol.result else "function" if symbol.arguments else "constant"
        lines.append(syntax.Declaration(kind, declared))
    positions = {each.name: each.position for each in base.statements if isinstance(each, syntax.TableStatement)}
    for name, table in signature.tables.items():
        keys = product(*(list(map(make_individual, signature.sorts[sort].names)) for sort in table.sorts))
        entries = zip(keys, map(syntax.Number, table.entries.values()), strict=True)
        lines.append(syntax.TableStatement(name, table.sorts, tuple(entries), position=positions.get(name)))
    if signature.tolerance is not None:
        lines.append(syntax.Tolerance(syntax.Number(signature.tolerance)))
    return lines


def _format_paragraphs(*paragraphs: Sequence[Statement]) -> str:
    return "\n".join("".join(map(_format_line, paragraph)) for paragraph in paragraphs if paragraph)


def _format_line(statement: Statement) -> str:
    """Refuse a number that other formats and tables may hold, but that the language would not read back."""
    text = unparse_node(statement)
    for literal in filter(None, _EXTREME_NUMBER.findall(text)):
        try:
            parse_literal(literal, None)
        except IntractableError as error:
            message = f"a .kb file cannot hold a number of this statement: {error.message}"
            raise IntractableError(message, statement.position, "round it, or write 0") from None
    return f"{text}\n"
