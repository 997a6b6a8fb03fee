"""Names a provider as OpenTelemetry does. The wire and the rollouts give only its key in Codex's configuration."""

import re
from functools import lru_cache

_NAMES = {
    key: name
    for name, keys in {
        "azure.ai.openai": "azure azure-openai azureopenai",
        "aws.bedrock": "amazon-bedrock amazon-bedrock-runtime aws-bedrock bedrock",
        "gcp.vertex_ai": "vertex vertex-ai vertexai google-vertex",
        "gcp.gemini": "gemini google-gemini",
        "mistral_ai": "mistral mistralai",
        "x_ai": "xai x-ai",
        "moonshot_ai": "moonshot moonshotai",
    }.items()
    for key in keys.split()
}
_SERVED_BY_OPENAI = re.compile(r"(?:ft:)?(?:gpt-(?!oss)|o\d|codex-|chatgpt-|computer-use-)")


@lru_cache(maxsize=256)
def provider_name(key: str | None, model: str | None) -> str | None:
    """A key that has no such name stands for itself.

    `openai_base_url` can point the key `openai` at any server, and neither witness shows the address. So that key
    counts only with a model that OpenAI serves.
    """
    if key == "openai":
        return key if model and _SERVED_BY_OPENAI.match(model) else None
    return key and _NAMES.get(key.lower().replace("_", "-"), key)
