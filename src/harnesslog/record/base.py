"""What every model of the record shares."""

from pydantic import VERSION, BaseModel, ConfigDict

# Logfire can log each pydantic validation with its input, and ours has not been masked yet.
_UNWATCHED: dict[str, object] = {"logfire": {"record": "off"}}
# Validators are built at first use, since most programs need only a few of them. Before 2.14, pydantic cannot serialize
# a list or a dict that holds a part whose own class is yet to be built.
_DEFERS = tuple(map(int, VERSION.split(".")[:2])) >= (2, 14)


class Model(BaseModel):
    """Frozen, because one record goes to several sinks on several threads."""

    model_config = ConfigDict(frozen=True, defer_build=_DEFERS, protected_namespaces=(), plugin_settings=_UNWATCHED)
