"""A table that is read in chunks is checked as if it were read whole."""

import pytest

from fomaxent.core.errors import InputError
from fomaxent.core.table_reader import iter_table_chunks


def count_rows(path, rows):
    path.write_text("kind,amount\n" + "".join(f"{row}\n" for row in rows))
    return sum(map(len, iter_table_chunks(path, ["kind"], None, 120)))


@pytest.mark.parametrize("row_count", range(57, 63))
def test_only_the_end_of_the_file_holds_totals(tmp_path, row_count):
    rows = ["fee,1"] * row_count + ["total,2"]
    assert count_rows(tmp_path / "t.csv", [*rows, "fee,1"]) == row_count + 2
    with pytest.raises(InputError, match="row of totals") as caught:
        count_rows(tmp_path / "t.csv", rows)
    assert caught.value.lines == [row_count + 2]
