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
