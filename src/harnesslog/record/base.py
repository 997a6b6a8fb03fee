"""What every model of the record shares."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """Frozen, because one record goes to several sinks on several threads."""

    # Validators are built at first use, which keeps that cost off the host program's start-up.
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())
