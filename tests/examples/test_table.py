import pyarrow.parquet as pq

from examples import table


def test_it_learns_from_a_table_with_nulls(tmp_path):
    assert table.main(tmp_path)[-1] > 0.85  # Always saying "USA" is right for under two thirds.
    assert len(list((tmp_path / "features").iterdir())) == 2
    cars = pq.read_table(tmp_path / "monday.parquet")
    assert cars["Horsepower"].null_count and cars["Miles_per_Gallon"].null_count
