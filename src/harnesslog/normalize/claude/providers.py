"""Who served a response. The CLI says `firstParty` for any base URL, so that word alone proves nothing."""

from msgspec import Struct

# The CLI's names, and those of OpenTelemetry's `gen_ai.provider.name`.
_NAMES = {
    "anthropic": "anthropic",
    "anthropicAws": "anthropic",
    "anthropicGoogleCloud": "anthropic",
    "bedrock": "aws.bedrock",
    "mantle": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "foundry": "azure.ai.inference",
}
_ID_PREFIXES = {"msg_bdrk_": "aws.bedrock", "msg_vrtx_": "gcp.vertex_ai"}


class Route(Struct):
    """What a process has said of the way that its requests go."""

    stated: str | None = None
    model: str | None = None  # the one that it asks for
    uses_cloud: bool = False  # it signs in to one of the clouds, and has not said which
    renews_credentials: bool = False

    def state(self, native: object) -> None:
        self.stated = _NAMES.get(str(native)) or self.stated

    def provider(self, model: str | None, response_id: str | None = None) -> str | None:
        if provider := self.stated or _ID_PREFIXES.get((response_id or "")[:9]):
            return provider
        if model and "anthropic.claude" in model:  # only Bedrock spells a model so
            return "aws.bedrock"
        return "anthropic" if model and model.startswith("claude") and not self.uses_cloud else None
