"""What `check` says of the lines that it leaves out, and of numbers in tables."""

import fomaxent

TABLE = """
domain Age = {Young, Old}
constant age: Age
table people(Age) = {Young: 30, Old: 80}
forall a: P(age = a) = people(a) / 100
"""


def test_mechanisms_are_listed_with_their_own_reason():
    verdict = fomaxent.parse("cause a -> b\nP(b | a) = 0.9\nP(b | not a) = 0.2").check()
    assert [position.line for position in verdict.unexamined] == [2, 3]
    assert "(only statements about roots are compared, not mechanisms): lines 2" in str(verdict)


def test_a_table_with_a_wrong_total_suggests_the_repair():
    assert any("--repair" in fix for fix in fomaxent.parse(TABLE).check().suggestions)
