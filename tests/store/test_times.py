import sys
import zoneinfo

import pytest

from harnesslog.store.errors import InvalidQuery
from harnesslog.store.times import find_zone


def test_a_missing_timezone_database_is_told_from_a_wrong_name(monkeypatch):
    with pytest.raises(InvalidQuery, match="give a name"):
        find_zone("Mars/Base")
    for name in ["tzdata", *(name for name in sys.modules if name.startswith("tzdata."))]:
        monkeypatch.setitem(sys.modules, name, None)
    folders = zoneinfo.TZPATH
    zoneinfo.reset_tzpath([])
    try:
        with pytest.raises(InvalidQuery, match="pip install tzdata"):
            find_zone("Pacific/Chatham")
    finally:
        zoneinfo.reset_tzpath(folders)
