"""Text as UTF-8 can hold it."""


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate. One that has none is returned as it is."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def shared_start(first: str, second: str) -> int:
    """How many characters the two begin with alike."""
    unlike = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(unlike, min(len(first), len(second)))
