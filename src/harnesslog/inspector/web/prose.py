"""Recorded text as HTML: Markdown for answers, and colours for what a terminal would have shown.

This is the only markup that is not made by a template. Whatever came from a run is escaped on its way in.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from harnesslog.analysis.words import COLOUR_CODE, printable, uncoloured

_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_DEEPEST = 20
# The parser may take this many steps and tokens, plus one for each character. Real answers use a tenth of that.
_ALLOWANCE = 2000
_COLOURS = ("faint", "bad", "good", "yellow", "blue", "magenta", "cyan", "")


class _TooIntricate(Exception):
    pass


@lru_cache(256)
def markdown(source: str) -> Markup | None:
    """Renders Markdown. Returns None if the text has no markup or too much, since it then reads best as it is."""
    source = printable(uncoloured(source))
    try:
        html = _PARSER.render(source, {"steps": 0, "budget": _ALLOWANCE + len(source)})
    except _TooIntricate:
        return None
    if not re.search(r"<(?!/?p>|br>)", html):
        return None
    return Markup(printable(html))  # An entity may have stood for a control character.


def coloured(output: str) -> Markup:
    """Renders terminal output. Only the text's colour and weight are obeyed, so that no code can hide it."""
    pieces, colour, bold = [], "", False
    for index, piece in enumerate(COLOUR_CODE.split(output)):
        if index % 2:
            colour, bold = (colour, bold) if piece is None else _restyled(piece, colour, bold)
        elif piece:
            shown, style = escape(printable(piece)), f"{colour} {'bold' if bold else ''}".strip()
            pieces.append(Markup('<span class="ansi {}">{}</span>').format(style, shown) if style else shown)
    return Markup().join(pieces)


def _restyled(parameters: str, colour: str, bold: bool) -> tuple[str, bool]:
    codes = (int(code.partition(":")[0] or 0) for code in parameters.split(";"))
    for code in codes:
        if code in (38, 48, 58) and ":" not in parameters:  # Skip the colour's index or its three channels.
            for _ in range(1 if next(codes, 0) == 5 else 3):
                next(codes, 0)
        if code in (0, 1, 22):
            bold = code == 1
        if code in (0, 38, 39):
            colour = ""
        elif 30 <= code <= 37 or 90 <= code <= 97:
            colour = _COLOURS[code % 10]
    return colour, bold


def _count_step(state: Any, *where: object) -> bool:
    """Counts the parser's steps, as a rule that matches nothing.

    It gives up if there are too many, or if the nesting is so deep that the parser would silently drop text.
    """
    state.env["steps"] += 1
    if max(state.env["steps"], len(state.tokens)) > state.env["budget"] or state.level > _DEEPEST:
        raise _TooIntricate
    return False


def _link_open(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    """Links only to web and mail addresses. Any other target, such as a file on the agent's machine, is a tooltip."""
    target = str(tokens[index].attrGet("href") or tokens[index].attrGet("src") or "")
    tag = '<a href="{0}" title="{0}" rel="noreferrer">' if _LINK.match(target) else '<a title="{0}">'
    return tag.format(escape(target))


def _image(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    """An image becomes a link, since fetching it would tell its host what the run saw."""
    return f"{_link_open(renderer, tokens, index)}[image: {escape(tokens[index].content)}]</a>"


def _cell(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    """Aligns a cell with a class, since the pages' content security policy allows no `style` attribute."""
    cell = tokens[index]
    return f'<{cell.tag} class="num">' if cell.attrGet("style") == "text-align:right" else f"<{cell.tag}>"


def _heading(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    """Lowers an answer's headings, so that they rank below the page's own."""
    heading = tokens[index]
    return f"<{'/' if heading.nesting < 0 else ''}h{min(int(heading.tag[1]) + 3, 6)}>"


def _parser() -> MarkdownIt:
    # References are off, since one would hide the line that defines it, and could repeat its target without limit.
    parser = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("reference")
    # With `alt`, the rule is also tried at each line inside a paragraph or a quotation.
    parser.block.ruler.before("table", "count", _count_step, {"alt": ["paragraph", "blockquote"]})
    parser.inline.ruler.before("text", "count", _count_step)
    rules = {"link_open": _link_open, "image": _image, "th_open": _cell, "td_open": _cell}
    for name, rule in (rules | {"heading_open": _heading, "heading_close": _heading}).items():
        parser.add_render_rule(name, rule)
    # The parser orders its rules at first use without a lock, so use it before any thread does.
    parser.render("a", {"steps": 0, "budget": _ALLOWANCE})
    return parser


_PARSER = _parser()
