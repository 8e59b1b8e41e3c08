"""Seeded knowledge bases of the kinds that general random formulas seldom produce."""

import random

from fomaxent import language
from fomaxent.core.world_space import build_counting_problem
from fomaxent.lowering import lower_base


def parse_counting_problem(text):
    return build_counting_problem(lower_base(language.check_statements(language.parse_statements(text))))


def generate_degree_constraints(seed, size):
    """Return a knowledge base with degree constraints at either end of a relation that may be symmetric."""
    rng = random.Random(f"neighbours {seed}")

    def make_degree_test():
        related = rng.choice(["k(x, y)"] * 4 + ["k(y, x)", "k(x, y) and p(y)", "k(x, y) and k(y, x)", "not k(x, y)"])
        return f"count[y]({related}) {rng.choice(['=', '=', '<=', '>=', '!='])} {rng.randint(1, 3)}"

    def make_pair_formula():
        return rng.choice(["k(x, y)", "k(x, y) and k(y, x)", "k(x, y) and p(x)", "k(x, y) and (p(x) <-> p(y))"])

    lines = [f"domain D = {size} including Ann, Bob", "predicate k(D, D), p(D)"]
    lines += ["forall x, y: k(x, y) -> k(y, x)"] * (rng.random() < 0.6)
    lines += ["forall x: not k(x, x)"] * (rng.random() < 0.6)
    lines += ["forall x: p(x) <-> (x = Ann or x = Bob)"] * (rng.random() < 0.3)
    for _ in range(rng.choice((1, 1, 2))):
        lines.append(
            rng.choice(["forall x: {}", "forall x: {}", "forall x: p(x) -> {}", "exists x: {}"]).format(
                make_degree_test()
            )
        )
    extras = [
        f"weight 1: {make_pair_formula()}",
        f"weight 1: {make_degree_test()}",
        "weight 1: p(x)",
        "k(Ann, Bob)",
        "weight 1: k(x, x)",
    ]
    return "\n".join(lines + rng.sample(extras, rng.randint(0, 3)))


def generate_large_sums(seed, size):
    """Return a knowledge base with proportions or coupled classes, whose sum is truncated at a large `size`."""
    rng = random.Random(f"crowds {seed}")
    lines = [
        f"domain D = {size} including Ann, Bob",
        "predicate p(D), q(D), k(D, D)",
        "weight 1: p(x)",
        "weight 1: q(x)",
    ]
    for _ in range(rng.choice((1, 1, 2))):
        one, other = rng.sample(["p(x)", "q(x)"], 2)
        proportion = rng.choice([f"prop[x]({one})", f"prop[x]({one} | {other})", f"prop[x](not {one} and {other})"])
        bound = rng.choice([f"~= 0.{rng.randint(1, 9)} +- 0.0{rng.randint(1, 9)}", ">= 0.7", "<= 0.4"])
        pair = rng.choice(["p(x) and k(x, y) -> p(y)", "k(x, y) and (p(x) <-> p(y))", "p(x) and q(x) and not p(y)"])
        lines.append(
            f"weight 1: {pair}"
            if seed % 2
            else rng.choice(["{} {}", "{} {}", "weight 1: {} {}"]).format(proportion, bound)
        )
    return "\n".join(lines + ["p(Ann)"] * (rng.random() < 0.4))


def generate_orders(seed, size, has_relation=False):
    """Return a knowledge base about a linear order, with successors, named individuals, counts and weights."""
    rng = random.Random(f"orders {seed}")
    names = ["Ann", "Bob"][:size]

    def make_literal(*variables):
        x, y = rng.sample(variables * 2 if len(variables) == 1 else variables, 2)
        distance = rng.randint(1, size)
        atoms = [f"p({x})", f"p({y})", f"before({x}, {y})", f"next[before]({x}, {y})", f"{x} = {rng.choice(names)}"]
        atoms += [f"next[before, {distance}]({x}, {y})", f"circular[before, {distance}]({x}, {y})"]
        atoms += [f"before({x}, {rng.choice(names)})", *[f"k({x}, {y})"] * (3 * has_relation)]
        return rng.choice(["", "", "not "]) + rng.choice(atoms)

    def make_formula():
        return rng.choice([" and ", " or "]).join(make_literal("x", "y") for _ in range(rng.randint(1, 3)))

    templates = [
        "forall x, y: p(x) and {} -> p(y)",
        "weight 1: {}",
        "weight 1: {}",
        "count[x, y]({}) >= 2",
        "count[x, y]({}) - 2 * count[x](p(x)) <= 3",
        "forall x: p(x) -> (exists y: {})",
        "weight 1: count[y]({}) = 1",
        "weight 1: count[y]({}) mod 3 = 1",
    ]
    lines = [f"domain D = {size} including {', '.join(names)}", "predicate before(D, D), p(D)", "order before"]
    lines += ["predicate k(D, D)", "forall x: not k(x, x)"] * has_relation
    lines += [template.format(make_formula()) for template in rng.sample(templates, rng.randint(1, 3))]
    return "\n".join(lines + [make_literal(*names)] * (rng.random() < 0.3))


def generate_congruences(seed, size):
    """Return a knowledge base with remainders of closed counts and of degrees."""
    rng = random.Random(f"congruences {seed}")

    def make_test(count):
        modulus = rng.choice((2, 2, 3))
        return f"({count}) mod {modulus} {rng.choice(['=', '=', '!=', '<='])} {rng.randrange(modulus)}"

    degrees = [
        "count[y](k(x, y))",
        "count[y](k(y, x) and p(y))",
        "count[y](k(x, y)) + [p(x)]",
        "count[y](p(y) and x != y)",
    ]
    totals = ["count[x](p(x))", "count[x, y](k(x, y))", "count[y](k(Ann, y)) - count[x](p(x))"]
    lines = [f"domain D = {size} including Ann, Bob", "predicate k(D, D), p(D)"]
    lines += ["forall x, y: k(x, y) -> k(y, x)"] * (rng.random() < 0.6)
    lines.append(
        rng.choice(["forall x: {}", "forall x: p(x) -> {}", "weight 1: {}"]).format(make_test(rng.choice(degrees)))
    )
    extras = [
        make_test(rng.choice(totals)),
        f"weight 1: {make_test(rng.choice(totals))}",
        "weight 1: k(x, y) and p(x)",
        "forall x: count[y](k(y, x)) <= 2",
        "k(Ann, Bob)",
    ]
    return "\n".join(lines + rng.sample(extras, rng.randint(0, 3)))
