"""Each dialect against a base that says the same in our language, and its refusals."""

import random

import pytest

from fomaxent import io
from fomaxent.core.errors import FomaxentError, InputError
from fomaxent.language import check_statements, parse_statements, unparse_node

DECLARED = "thing = {A, B}\np(thing)\nq(thing)\nr(thing)\nlink(thing, thing)\n"
SORTS = "Animal = {a, tweety}\ntype(bird(Animal))\ntype(E(Animal, Animal))\n"


def read_content(tmp_path, name, text, db=None, **options):
    (tmp_path / name).write_bytes(text.encode())
    if db is not None:
        (tmp_path / "e.db").write_bytes(db.encode())
    return io.read_file(tmp_path / name, [] if db is None else [tmp_path / "e.db"], **options)


def format_knowledge(statements):
    """The lines that are not declarations, of a base that survives printing."""
    base = check_statements(statements)
    assert check_statements(parse_statements(str(base))).resolved == base.resolved
    return [line for line in map(unparse_node, statements) if not line.startswith(("domain ", "predicate "))]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1.5 p(x) v q(x) ^ r(x)", "weight 1.5: p(x) or q(x) and r(x)"),
        ("-2e-1 !p(x) ^ q(x) => r(x) <=> p(A)", "weight -0.2: not p(x) and q(x) -> r(x) <-> p(A)"),
        ("p(x) => q(x) => r(x).", "forall x: (p(x) -> q(x)) -> r(x)"),
        ("1 p(x) ^ EXIST y link(x, y) v q(y)", "weight 1: p(x) and (exists y: link(x, y) or q(y))"),
        ("Forall v, w link(v, w) v v = w.", "forall v, w: link(v, w) or v = w"),
        ("1 [link(pos, pos') ^ pos != pos']", "weight 1: link(p2, p3) and p2 != p3"),
        ("1 link(x, y), x != y", "weight 1: x != y and link(x, y)"),
        ("!link(x, y), x != y, x != A.", "forall x, y: x != y and x != A -> not link(x, y)"),
        ("2 p(x) ^ // why\n  q(x) /* and\n why not */\n  => r(x)", "weight 2: p(x) and q(x) -> r(x)"),
        ('p("New York // NY").', 'p("New York // NY")'),
        ("f(thing!, thing)", "forall y: exists! x: f(x, y)"),
        ("two-way = {C}\nis-a(two-way)\nis-a(C).", '"is-a"(C)'),
        ("s(thing) 0 1", "forall x: not s(x)"),
    ],
)
def test_alchemy_formulas(tmp_path, line, expected):
    assert format_knowledge(read_content(tmp_path, "m.mln", DECLARED + line, dialect="forclift")) == [expected]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("t = {1, 2, 5}", "domain t = {1, 2, 5, 3}"),
        ("t = {1,...,4}", "domain t = 1..4"),
        ("t = {1,...,2}", "domain t = {1, 2, 3}"),
        ("t = 10 {A}", "domain t = 10 including A, 3"),
        ("t = {\n  A,\n  007\n}", 'domain t = {A, "007", 3}'),
    ],
)
def test_a_type_gains_the_constants_that_are_used(tmp_path, line, expected):
    assert unparse_node(read_content(tmp_path, "m.mln", f"{line}\np(t)\n1 p(3)\n")[0]) == expected


def test_evidence_closes_its_predicates_unless_they_are_opened(tmp_path):
    db = "// seen\nlink(A, C)\n!p( A )\nq(A)\n?q(B)\n"
    facts = ["link(A, C)", "not p(A)", "q(A)"]
    only = "forall x: q(x) -> x = A or x = B"
    assert format_knowledge(read_content(tmp_path, "m.mln", DECLARED, db)) == [*facts, "closed link", "closed p", only]
    assert format_knowledge(read_content(tmp_path, "m.mln", DECLARED, db, open_world=["p", "q"])) == [
        *facts,
        "closed link",
    ]


def test_evidence_does_not_close_a_predicate_with_one_value(tmp_path):
    statements = read_content(tmp_path, "m.mln", "t = {A, B}\nf(t, t!)\n", "f(A, B)\n")
    assert format_knowledge(statements) == ["forall x: exists! y: f(x, y)", "f(A, B)"]


def test_a_type_with_no_constants_needs_a_size(tmp_path):
    with pytest.raises(InputError, match="type person has no constants"):
        read_content(tmp_path, "m.mln", "p(person)\n1 p(x)\n")
    sizes = {None: 7}
    assert (
        check_statements(read_content(tmp_path, "m.mln", "p(person)\n1 p(x)\n", sizes=sizes), sizes)
        .signature.sorts["person"]
        .size
        == 7
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\forall X: (P(X) | E(X,X) & ~x(X)) V=2", ['forall x2: "P"(x2) or "E"(x2, x2) and not x(x2)']),
        ("a -> b -> c <-> a # why\nV = 2", ["(a -> b) -> c <-> a"]),
        (r"\exists_{<=1} X: (p(X)) & \exists X: (p(X)) V = 2", ["count[x](p(x)) <= 1", "exists x: p(x)"]),
        ("ExactlyOne[p, q] V = 2", ["forall x: (p(x) or q(x)) and not (p(x) and q(x))"]),
        (
            "a V = 2\n2 1/2 a",
            ["a", "weight 0.693147180559945309417232121458: a", "weight -0.693147180559945309417232121458: not a"],
        ),
        ("p(V0) | q(V1) V = 2\n|p| - 12 |q| >= 1", ["p(V0) or q(V1)", "count[x](p(x)) - 12 * count[x](q(x)) >= 1"]),
        ("p(ann) people = {ann, Bob}\n1 0 p\n~p(Bob), q(ann)", ["p(ann)", "not p(Bob)", "q(ann)", "forall x: p(x)"]),
    ],
)
def test_wfomcs(tmp_path, text, expected):
    assert format_knowledge(read_content(tmp_path, "m.wfomcs", text)) == expected


@pytest.mark.parametrize("rule", ["1.5 p(X)", "p(X).", "~p(X).", "p(X)\n  -> q(X).", "# first\n.5 p(X) & q(Y)"])
def test_wfomcs_dialect_of_markov_logic_is_recognised(tmp_path, rule):
    statements = read_content(tmp_path, "m.MLN", f"{rule}\nperson = 9\np(person3)", queries=["p(person7)"])
    assert unparse_node(statements[0]) == "domain person = 9 including person0, person3, person7"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "m.rpcl",
            SORTS + "(bird(A)|E(A,a)&&!bird(a)||-)[0.25]",
            'P(bird(a2) | "E"(a2, a) and not bird(a) or false) = 0.25',
        ),
        ("m.rpcl", SORTS + "(exists Y:(E(X,Y) && X /== Y))[1]", 'P(exists y: "E"(x, y) and x != y) = 1'),
        ("m.pcl", "(P ^^ x|+)[1e-3]", "P(not (P <-> x) | true) = 0.001"),
        ("m.pcl", "\r\n(a || b => c)[.5]\r\n\r\n", "P(a or b -> c) = 0.5"),
    ],
)
def test_conditionals(tmp_path, name, text, expected):
    assert format_knowledge(read_content(tmp_path, name, text)) == [expected]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.mln", DECLARED + "1 EXIST y link(x, +y)", r"\+ templates over a quantified"),
        ("m.mln", DECLARED + "1 *p(x) v q(x)", r"\* templates"),
        ("m.mln", DECLARED + "thing mother(thing)", "functions"),
        ("m.mln", DECLARED + "1 p(mother(x))", "functions"),
        ("m.mln", DECLARED + '#include "other.mln"', "#include"),
        ("m.mln", DECLARED + "1 link(x, y) => x < y", "order comparisons"),
        ("m.mln", DECLARED + "1 p(x).", "both a weight and a full stop"),
        ("m.mln", DECLARED + "kinds = {some, others}", "subdomains"),
        ("m.mln", DECLARED + "s(thing) 1 -1", "negative factors"),
        ("m.mln", DECLARED + "n = {5,...,1}", "range is empty"),
        ("m.mln", DECLARED + "1 s(x)", "s is not declared"),
        ("m.mln", DECLARED + "1 link(x)", "takes 2 arguments"),
        ("m.mln", DECLARED + "/* 1 p(x)", "never closed"),
        ("m.mln", DECLARED + "1e999999999 p(x)", "cannot be read"),
        ("m.mln", DECLARED + "1 " + "!" * 10_000 + "p(x)", "nested"),
        ("m.mln", DECLARED + "1 " + "(" * 10_000 + "p(x)", "end of file"),
        ("m.wfomcs", "V = 2 is missing its sentence", "unexpected '='"),
        ("m.wfomcs", "p(X) V = 2", "X is not bound"),
        ("m.wfomcs", "p(V2) V = 2", "V2 is not one of the individuals"),
        ("m.wfomcs", "a V = 2\n2 1 b", "no formula mentions"),
        ("m.wfomcs", "a V = 2\n2 1 a\n3 1 a", "weights already"),
        ("m.wfomcs", "a V = 2\n__import__('os') 1 a", "unexpected"),
        ("m.rpcl", SORTS + "(bird(opus))[1]", "opus is not declared"),
        ("m.pcl", "(a)[1]\n(a => b => c)[1]", "chains"),
        ("m.pcl", "(a)[1.5]", "between 0 and 1"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_is_not_supported_is_named_at_its_line(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        check_statements(read_content(tmp_path, name, text))
    assert caught.value.lines == [text.count("\n") + 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("p(x)", "is a variable"), ("P(A)", "no predicate P"), ("link(A)", "declared as"), ("0.7 p(A)", "uncertain")],
)
def test_faults_in_evidence(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_content(tmp_path, "m.mln", DECLARED, f"q(A)\n{line}\n")
    assert [(at.file[-4:], at.line) for at in caught.value.positions] == [("e.db", 2)]


SAMPLES = {
    "a.mln": DECLARED
    + "n = {1,...,3}\nf(thing, n!)\ns(n) 2 1\n1.5 EXIST y link(x, y) ^ !(x = y) => p(x)\nq(x) v r(B), x != A.\n",
    "w.mln": "~f(X,X).\n1.5 \\exists Y: (f(X,Y) & s(X) -> s(Y))\nn = 4\n|f| + 2 |s| <= 3\ns(n0), ~s(n1)\n",
    "w.wfomcs": "\\forall X: (\\exists_{=1} Y: (f(X,Y) <-> ~p(X))) & ExactlyOne[p, q]\n"
    "V = {a, b}\n0.5 2 p\n|f| = 2\np(a)\n",
    "t.rpcl": SORTS + "(bird(X)|E(X,Y)&&!bird(a))[0.5]\n(forall X:(bird(X) => X == a) || +)[1]\n",
    "t.pcl": "(a|b&&!c)[0.5]\n(a ^^ b <=> -)[0]\n",
    "e.db": 'link(A, "B b")\n!p(C) // not\n?q(A)\nf(A, 2)\n',
}


def fuzz_reader(tmp_path, name, seed, rounds):
    """Splice the sample with pieces of all the samples. Returns how many results were read."""
    rng, pieces, accepted = random.Random(seed), "".join(SAMPLES.values()) + '\0é²\r\t"/*+<', 0
    for _ in range(rounds):
        text = SAMPLES[name]
        for _ in range(rng.randint(1, 3)):
            start, source = rng.randrange(len(text) + 1), rng.randrange(len(pieces))
            text = (
                text[:start]
                + pieces[source : source + rng.choice((0, 1, 1, 3, 9))]
                + text[start + rng.choice((0, 1, 4)) :]
            )
        try:
            statements = (
                read_content(tmp_path, "a.mln", SAMPLES["a.mln"], text)
                if name == "e.db"
                else read_content(tmp_path, name, text)
            )
            check_statements(statements)
        except FomaxentError as error:
            assert error.positions and str(error), text
        else:
            format_knowledge(statements)
            accepted += 1
    return accepted


@pytest.mark.parametrize("name", SAMPLES)
def test_mangled_files_are_read_or_refused_at_a_line(tmp_path, name):
    assert 0 < fuzz_reader(tmp_path, name, seed=0, rounds=150) < 150
