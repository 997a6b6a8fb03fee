"""What every model of the record shares."""

from pydantic import BaseModel, ConfigDict

# Logfire can log each pydantic validation with its input, and ours has not been masked yet.
_UNWATCHED: dict[str, object] = {"logfire": {"record": "off"}}


class Model(BaseModel):
    """Frozen, because one record goes to several sinks on several threads."""

    # Validators are built at first use, since most programs need only a few of them.
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=(), plugin_settings=_UNWATCHED)
