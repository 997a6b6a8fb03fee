import pkgutil
import re
from importlib import import_module

import pytest

from harnesslog._patterns import LazyPattern, lazy_pattern


def test_a_pattern_is_compiled_only_when_it_is_used():
    assert lazy_pattern(b"a+", re.IGNORECASE).sub(b"-", b"bAab") == b"b-b"
    broken = lazy_pattern("(")
    with pytest.raises(re.error):
        broken.search("")


@pytest.mark.parametrize("package", ["normalize", "record", "redaction", "warnings"])
def test_every_pattern_compiles(package):
    root = import_module(f"harnesslog.{package}")
    modules = [import_module(each.name) for each in pkgutil.walk_packages(root.__path__, f"{root.__name__}.")]
    patterns = [value for module in modules for value in vars(module).values() if isinstance(value, LazyPattern)]
    assert patterns and all(each.pattern for each in patterns)
