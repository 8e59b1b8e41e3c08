"""Name resolution of queries."""

from fomaxent.core import logic
from fomaxent.core.errors import InputError
from fomaxent.language import syntax as s
from fomaxent.language.beliefs import collect_means
from fomaxent.language.declarations import is_variable
from fomaxent.language.expressions import ExpressionResolver
from fomaxent.language.printer import format_excerpt, unparse_node
from fomaxent.language.scopes import TOP_SCOPE, Scope
from fomaxent.language.terms import Kind
from fomaxent.language.traversal import get_position, is_fixed, list_query_operators, walk_tree


class QueryResolver(ExpressionResolver):
    def resolve_query(self, statement: s.Query) -> s.Query:
        def resolve_once() -> s.Query:
            if isinstance(statement.body, s.JointNode):
                return self._resolve_joint(statement, statement.body)
            if not statement.variables and (term_query := self._resolve_open_term(statement)):
                return term_query
            with self.bind_variables(statement.variables, TOP_SCOPE) as (variables, scope):
                where = self._resolve_where(statement.where, scope)
                body = self._resolve_query_body(statement, scope)
            return s.Query(body, None, variables, where, statement.text, position=statement.position)

        self.is_query = True
        query = self.run_to_fixpoint(resolve_once, statement.position)
        for node in list_query_operators(query.body):
            is_whole_query = node is query.body and not query.variables
            if isinstance(node, s.Reduction) and node.kind.startswith("arg") and not is_whole_query:
                message = f"`{node.kind}` gives individuals, so it must be the whole query"
                raise InputError(message, node.position, f"for the value, write `{node.kind[3:]}[...]`")
        if query.variables and isinstance(query.body, s.DistributionNode):
            fix = "ask for its mean, `E(...)`, or compare it with a value"
            raise InputError("`each` gives one number per row, not a distribution", get_position(statement.body), fix)
        return query

    def _resolve_joint(self, query: s.Query, joint: s.JointNode) -> s.Query:
        parts, kinds = [], []
        with self.collect_free_variables() as free:
            for part in joint.parts:
                if self.has_mean(part) or isinstance(part, s.Number):
                    fix = "put each query on its own line, and write a decimal with a point"
                    message = f"`{format_excerpt(part)}` has one value, so it cannot be an item of a joint query"
                    raise InputError(message, get_position(part), fix)
                node, _, kind = self.classify_node(part, TOP_SCOPE)
                kinds.append("formula" if kind == "term" and self._is_unknown(node) else kind)
                resolve = {"formula": self.resolve_formula, "term": self.resolve_term, "number": self.resolve_number}
                parts.append(resolve[kinds[-1]](part, TOP_SCOPE))
            given = self.resolve_condition(query.given, TOP_SCOPE)
        titles = tuple(map(unparse_node, joint.parts))
        resolved = s.JointNode(tuple(parts), tuple(free.values()), tuple(kinds), titles, position=query.position)
        body = s.DistributionNode(resolved, given, position=query.position)
        return s.Query(body, None, (), None, query.text, position=query.position)

    def resolve_assignment(self, query: s.Query) -> s.Intervention:
        """Resolve the body of `query` as the argument of `do`."""
        call = s.Name("do", (query.body,), position=query.position)
        return self.run_to_fixpoint(lambda: self.resolve_intervention(call, TOP_SCOPE), query.position)

    def _classify_body(self, query: s.Query, scope: Scope) -> tuple[s.Expression, Kind]:
        """Return the unfolded body and its kind. This resolves arguments of typed parameters, which may be free
        variables.
        """
        with self.collect_free_variables():
            node, _, kind = self.classify_node(query.body, scope)
        return node, kind

    def _resolve_open_term(self, query: s.Query) -> s.Query | None:
        """`? kind(x)`, with `x` drawn at random, as the probability of each value. None for any other query."""
        node, kind = self._classify_body(query, TOP_SCOPE)
        if kind != "term" or not isinstance(node, s.Name) or self._is_unknown(node):
            return None
        if not any(isinstance(part, s.Name) and is_variable(part.text) for part in walk_tree(query)):
            return None  # without resolving the condition a second time
        with self.collect_free_variables() as free:
            term, given = self.resolve_term(query.body, TOP_SCOPE), self.resolve_condition(query.given, TOP_SCOPE)
        sort = self.signature.sorts[self.get_sort(term)]
        if not free or sort.size != len(sort.names):
            return None
        value = logic.Variable("value'", sort.name)  # cannot clash with a source name
        probability = s.Probability(logic.Equal(term, value), given, tuple(free.values()), position=query.position)
        return s.Query(probability, None, (value,), None, query.text, is_distribution=True, position=query.position)

    def _resolve_query_body(self, query: s.Query, scope: Scope) -> s.Expression:
        node, kind = self._classify_body(query, scope)
        if kind != "formula" and self.has_mean(query.body):
            if query.given is not None:
                raise InputError(
                    "this condition stands outside P(...)", get_position(query.given), "write `? P(a | b)`"
                )
            answer = self.resolve_number(query.body, scope, allow_means=True)
            collect_means(answer)
            return answer
        if isinstance(node, s.Comparison) and self.has_mean(query.body):
            raise InputError(
                "a query asks for a number, and compares no probabilities", node.position, "write `? P(a)`"
            )
        if kind == "formula" or (kind == "term" and self._is_unknown(node)):
            return self.resolve_mean(s.Probability(query.body, query.given, position=query.position), scope)
        body = self.resolve_term(query.body, scope) if kind == "term" else self.resolve_number(query.body, scope)
        is_arithmetic = all(isinstance(part, (s.Number, s.ArithmeticNode)) for part in walk_tree(query.body))
        if (query.variables or is_arithmetic) and query.given is None and kind == "number" and is_fixed(body):
            return body
        return s.DistributionNode(body, self.resolve_condition(query.given, scope), position=query.position)
