"""Describes images, audio and files that are inlined as base64, so that none of their bytes is kept."""

from typing import Any

from harnesslog._patterns import lazy_pattern

_SHORTEST = 64  # characters of base64. A shorter text is as small as its description, and may be no file at all.
_DEEPEST = 32
_BYTES_KEYS = ("data", "blob", "b64_json", "file_data")
_URL_KEYS = ("image_url", "imageUrl", "audio_url", "audioUrl", "file_data", "url")
_TYPE_KEYS = ("mimeType", "mime_type", "media_type")
_MEDIA_BLOCKS = frozenset({"image", "audio", "input_audio", "input_file", "file", "base64"})
_WRAPPERS = ("image_url", "input_audio", "file", "resource", "source")  # these hold a block's bytes one level down

# Codex cuts the middle out of a long output, and says so in its place.
_BASE64 = rf"[A-Za-z0-9+/\\]{{{_SHORTEST},}}(?:…\d+ \w+ truncated…[A-Za-z0-9+/\\]*)?=*"
_SIGN_OF_URL = lazy_pattern(";base64,")
_DATA_URL = lazy_pattern(rf"data:([\w.+/\\-]*)(?:;[\w.=-]+)*?;base64,({_BASE64})")
_BYTES_IN_JSON = lazy_pattern(rf"""(["'](?:data|blob|b64_json)\\*["']: ?\\*["'])({_BASE64})""")
_OTHER_SIGNS = ("mime_type", "media_type", "b64_json")


def described(kind: object, media_type: object, encoded: str) -> dict[str, Any]:
    return {"type": kind, "media_type": media_type, "bytes": _size(encoded)}


def without_media(value: Any, depth: int = 0) -> Any:
    """A block that holds a file becomes its `type`, `media_type` and `bytes`. In a text, a note takes its place."""
    if isinstance(value, str):
        return printed_without_media(value)
    if depth > _DEEPEST:
        return value
    if isinstance(value, list | tuple):
        return [without_media(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    return _block(value) or {key: without_media(item, depth + 1) for key, item in value.items()}


def text_without_media(text: str) -> str:
    """Finds data URLs."""
    # Each of these is quicker than looking for the words with `in`.
    if ";" not in text or "6" not in text or not _SIGN_OF_URL.search(text):
        return text
    return _DATA_URL.sub(lambda url: _note(url[1].replace("\\", "") or "file", url[2]), text)


def printed_without_media(text: str) -> str:
    """For a tool's result, which may also hold a block that was printed as JSON."""
    if "mimeType" in text or (text.startswith(("{", "[")) and any(sign in text for sign in _OTHER_SIGNS)):
        text = _BYTES_IN_JSON.sub(lambda field: field[1] + _note("file", field[2]), text)
    return text_without_media(text)


def _block(block: dict[Any, Any]) -> dict[str, Any] | None:
    kind = block.get("type")
    if not isinstance(kind, str):
        return None
    holder = next((block[key] for key in _WRAPPERS if isinstance(block.get(key), dict)), block)
    for url in (holder.get(key) for key in _URL_KEYS):
        if isinstance(url, str) and url.startswith("data:") and ";base64," in url:
            head, _, rest = url.partition(";base64,")
            return described(kind, head.removeprefix("data:").partition(";")[0] or None, rest)
    media_type = next((holder[key] for key in _TYPE_KEYS if key in holder), None)
    encoded = next((holder[key] for key in _BYTES_KEYS if isinstance(holder.get(key), str)), None)
    is_file = encoded and (media_type or (kind in _MEDIA_BLOCKS and " " not in encoded and len(encoded) >= _SHORTEST))
    return described(kind, media_type, encoded) if encoded and is_file else None


def _note(media_type: str, encoded: str) -> str:
    # In JSON within JSON, the backslashes at the end belong to the closing quote.
    bare = encoded.rstrip("\\")
    return f"[{media_type}, {_size(bare)} bytes]{encoded[len(bare) :]}"


def _size(encoded: str) -> int:
    return len(encoded.rstrip("=")) * 3 // 4
