import sqlite3
from contextlib import closing

import pytest

from harnesslog._files import file_uri


@pytest.mark.parametrize("name", ["plain.db", "a b?mode=ro#c%41.db", "é.db"])
def test_sqlite_opens_the_very_file_that_a_uri_names(tmp_path, name):
    with closing(sqlite3.connect(f"{file_uri(tmp_path / name)}?mode=rwc", uri=True)) as database:
        database.execute("CREATE TABLE t (a)")
    assert (tmp_path / name).stat().st_size
