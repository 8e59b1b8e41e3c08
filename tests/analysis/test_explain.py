"""Explanations against the reference: every derivative by a tiny difference, every "without" by deleting the line."""

import math
import re

import pytest

import fomaxent
from tests.reference.agreement import find_mismatch
from tests.reference.bases import BASE_KINDS, generate_consistent_base
from tests.reference.solver import solve_reference

STEP = 1e-12


def explain_text(text, query, top=None):
    explanation = fomaxent.parse(text).solve().explain(query, top)
    return {one.line: one for one in explanation.statements}


def perturb_line(line, sign):
    """The line with its number moved, or None if it has several."""
    if found := re.fullmatch(r"weight ([-\d.]+)(: .*)", line):
        return f"weight {float(found[1]) + sign * STEP:.12f}{found[2]}"
    is_single = len(re.findall(r"\b[PE]\(", line)) == 1 and re.search(r"\) [<>]?= (rate\S+( \S+)?|[\d./%e-]+)$", line)
    return f"{line} + {sign} * {STEP}" if is_single and not line.count("<= P(") + line.count("<= E(") else None


def check_explanation(kind, style, seed):
    """Returns how many derivatives and refits were checked."""
    lines, writer, reference = generate_consistent_base(kind, style, seed, max_worlds=300)
    query = writer.phrases.draw_mean({}) + writer.rng.choice(("", "", f" * P({writer.phrases.draw_formula({}, 1)})"))
    value, text = reference.answer_text(query), "\n".join(lines)
    shown, checked = explain_text(text, query, top=30), 0
    for number, line in enumerate(lines, 1):
        if number <= len(writer.declarations):
            continue
        before, after, found = lines[: number - 1], lines[number:], shown.get(number)
        if found is None or found.without is not None:
            is_settled = re.search(r"^(closed|independent)", text, re.MULTILINE)  # from the lines as written
            if not is_settled or (found and line not in writer.facts):
                without = found.without if found else fomaxent.parse(text).solve().query(query)
                want = solve_reference("\n".join(before + after)).answer_text(query)
                assert (want is None) == (value is None) or found or value is None, (text, query, line)
                assert (found is None and value is None) or not find_mismatch(without, want), (text, query, line)
                checked += 1
        if found and found.sensitivity is not None and perturb_line(line, 1):
            for sign in (1, -1):
                moved = solve_reference("\n".join([*before, perturb_line(line, sign), *after])).answer_text(query)
                slope = float(moved.number - value.number) / (sign * STEP)
                assert found.sensitivity == pytest.approx(slope, rel=1e-5, abs=1e-8), (text, query, line)
            checked += 1
    return checked


@pytest.mark.parametrize("kind", BASE_KINDS)
def test_against_the_reference(kind):
    assert sum(check_explanation(kind, style, 1) for style in ("everyday", "redundant")) >= 3


def test_weights_are_log_odds_for_one_individual():
    found = explain_text(
        "domain 1000 including Ann\nP(q(x) | p(x)) = 0.9\nP(p(x)) >= 0.1\nweight 2: r(x)", "q(Ann) | p(Ann)"
    )
    assert (found[2].weight, found[2].sensitivity, found[2].without.value) == pytest.approx((math.log(9), 1, 0.5))
    assert (found[3].weight, found[3].sensitivity, found[3].note) == (0, 0, "not binding")
    assert 4 not in found


@pytest.mark.parametrize(("belief", "weight"), [("P(a) >= 0.9", 1), ("P(a) <= 0.1", -1), ("P(a) in [0.9, 0.95]", 1)])
def test_a_weight_has_the_sign_of_the_push(belief, weight):
    (found,) = explain_text(belief, "a").values()
    assert (found.weight, found.sensitivity) == pytest.approx((weight * math.log(9), 1))


@pytest.mark.parametrize("text", ["P(a) = 0.3\nP(not a) = 0.7", "P(a) >= 0.5", "P(a) = 1", "P(a) = 0.3\nP(a) <= 0.3"])
def test_no_derivative_is_given_where_there_is_none(text):
    assert {one.sensitivity for one in explain_text(text, "a").values()} == {None}


def test_a_corner_is_one_for_the_weights_too():
    assert explain_text("weight 0.1: a\nweight -0.1: a\nP(a) >= 0.5", "a")[1].sensitivity is None


def test_a_marginal_moves_the_joint_distribution_with_it():
    found = explain_text("P(a) = 0.1\nP(b) = 0.2\nindependent a, b", "a and b")
    assert (found[1].sensitivity, found[2].sensitivity) == pytest.approx((0.2, 0.1))


def test_leaving_out_a_fact_breaks_the_symmetry():
    text = "domain 3 including Ann, Bob\np(Ann)\np(Bob)\nforall x: P(q(x)) = 0.6\nweight 2: p(x) and q(x)"
    assert explain_text(text, "q(Ann)")[2].without.value == pytest.approx(0.6, rel=1e-9)


def test_a_long_list_is_cut_to_those_that_bear_most():
    chain = [f"P(v{i + 1} | {sign}v{i}) = {p}" for i in range(20) for sign, p in (("", 0.8), ("not ", 0.1))]
    explanation = fomaxent.parse("\n".join(["P(v0) = 0.3", *chain])).solve().explain("v20", top=4)
    assert {one.line for one in explanation.statements} == {38, 39, 40, 41}
    assert len(explanation.others) == 37
    assert "omits 37 of the statements" in str(explanation)


def test_the_weight_of_a_linear_statistic_is_per_individual_at_any_size():
    model = fomaxent.parse("domain 10000000\nP(a(x)) = P(b(x)) + 0.1").solve()
    assert model.explain("P(a(x))").statements[0].weight == pytest.approx(math.log(0.55 / 0.45))


def test_impossible_evidence_is_blamed_though_it_is_not_linked():
    found = explain_text("P(a) = 0.3\nP(b) = 0\nobserve b", "a")
    assert [found[line].without.value for line in (1, 2, 3)] == pytest.approx([None, 0.3, 0.3])
