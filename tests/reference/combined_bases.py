"""Seeded small bases that add orders, remainders, prior factors, propensities and compound queries to `bases`."""

import itertools

from tests.reference.bases import BASE_KINDS, BaseWriter
from tests.reference.phrases import OPERATORS, TextGenerator

FACTORS = ("0", "1", "2", "3", "1/3", "0.25", "10", "1e-12")


def generate_combined_base(seed):
    return CombinedWriter(BASE_KINDS[seed % len(BASE_KINDS)], f"combined {seed}").format_text()


def generate_heavy_base(seed):
    """A base with one to three weights of magnitude 4 to 40, for the sampler."""
    writer = BaseWriter(BASE_KINDS[seed % len(BASE_KINDS)], f"heavy {seed}", 5000, "everyday")
    rng = writer.rng
    writer.beliefs = writer.beliefs[: rng.choice((0, 0, 1))]
    writer.weights = [
        f"weight {rng.choice((4, 8, 15, 40, -4, -8, -15))}: {writer.phrases.draw_open_formula({}, 2)[0]}"
        for _ in range(rng.randint(1, 3))
    ]
    return writer.format_text()


class CombinedPhrases(TextGenerator):
    has_order = False  # whether `k` is a linear order of `D`

    def draw_atom(self, scope):
        if self.has_order and self.draw_bernoulli(0.3):
            name = self.rng.choice(("next[k]", "next[k]", "circular[k]", "next[k, 2]", "circular[k, 2]"))
            if atom := self.draw_application(name, ("D", "D"), scope):
                return atom
        return super().draw_atom(scope)

    def draw_comparison(self, scope, depth):
        if not self.sorts or self.draw_bernoulli(0.6):
            # A nested comparison may have its index already.
            return super().draw_comparison(scope, depth).replace("~= ", self.rng.choice(("~= ", "~=[1] ")))
        binders, new = self.bind_variables(scope)
        count = f"count[{binders}]({self.draw_formula(scope | new, depth - 1)})"
        terms = [count, count, f"({count} - 2 * [{self.draw_formula(scope, 0)}] - 1)"]
        terms += [f"({term} + 1)" for sort in self.numeric if (term := self.draw_term(sort, scope))]
        modulus = self.rng.choice((2, 2, 3))
        return f"({self.rng.choice(terms)} mod {modulus} {self.rng.choice(OPERATORS)} {self.rng.randrange(modulus)})"


class CombinedWriter(BaseWriter):
    phrase_type = CombinedPhrases

    def __init__(self, kind, seed):
        super().__init__(kind, seed, 4200 if "variable" in kind else 1100)
        self.weights += [self._draw_prior_factor() for _ in range(self.rng.choice((0, 0, 1, 1, 2)))]
        self.weights += self._draw_propensities()

    def _draw_facts(self):
        relation = self.vocabulary.symbols.get("k")
        if relation and relation.arguments == ("D", "D") and self.draw_bernoulli(0.5):
            self.phrases.has_order = True
            self.meaning.filter_worlds(self.meaning.is_linear_order("k"))
            yield "order k"
            if self.draw_bernoulli(0.6):
                return
        yield from super()._draw_facts()

    def _draw_prior_factor(self):
        rng = self.rng
        body, scope = self.phrases.draw_open_formula({}, 1)
        variables = [name for name, sort in scope.items() if sort in self.listed]
        if not variables:
            return f"weight log({rng.choice(FACTORS)}): {body}"
        name, numbers = f"factor{len(self.declarations)}", iter(lambda: rng.choice(FACTORS), None)
        self.declarations.append(self._format_table(name, [scope[variable] for variable in variables], numbers))
        return f"weight log({name}({', '.join(variables)})): {body}"

    def _draw_propensities(self):
        rng = self.rng
        symbols = [symbol for symbol in self.vocabulary.symbols.values() if len(symbol.arguments) in (1, 2)]
        for symbol in rng.sample(symbols, min(len(symbols), rng.choice((0, 0, 0, 1, 1, 2)))):
            conditions = [
                f" | {sign}{other.name}(x)"
                for other, sign in itertools.product(symbols, ("", "not "))
                if other is not symbol and other.result is None and other.arguments == symbol.arguments[:1]
            ]
            strength = rng.choice(("", "", " strength 1/2", " strength 7"))
            variables = ", ".join("xy"[: len(symbol.arguments)])
            yield f"propensity {symbol.name}({variables}){rng.choice(['', *conditions])}{strength}"

    def _draw_beliefs(self, independence):
        yield from super()._draw_beliefs(max(independence, 0.15))
        unary = [name for name, sorts in self.phrases.predicates.items() if sorts == ("D",) and name != "good"]
        if len(unary) > 1 and self.draw_bernoulli(0.25):
            items = [f"{name}(x)" for name in self.rng.sample(unary, 2)]
            yield from (f"forall x in D: P({item}) = {self.rng.choice(('0.4', '0.5', '2/3'))}" for item in items)
            yield f"forall x in D: independent {', '.join(items)}"

    def draw_query(self):
        rng, phrases, draw = self.rng, self.phrases, self.rng.random()
        if draw < 0.25:
            terms = [name for name, symbol in self.vocabulary.symbols.items() if symbol.result and not symbol.arguments]
            formula, scope = phrases.draw_open_formula({}, 1)
            others = [phrases.draw_formula(scope, 0), *terms]
            others += [] if scope else [f"0 + {phrases.draw_number({}, 0)}"]
            given = f" | {phrases.draw_formula(scope, 1)}" if self.draw_bernoulli(0.3) else ""
            return ", ".join([formula, *rng.sample(others, min(len(others), rng.choice((1, 1, 2))))]) + given
        if draw < 0.35:
            return f"{rng.choice(('max', 'min'))}({phrases.draw_mean({})}, {phrases.draw_mean({})})"
        if draw < 0.55 and phrases.sorts:
            sort, kind = rng.choice(phrases.sorts), rng.choice(("max", "min", "sum", "argmax", "argmin"))
            return f"{kind}[x in {sort}]({phrases.draw_mean({'x': sort})})"
        return super().draw_query()
