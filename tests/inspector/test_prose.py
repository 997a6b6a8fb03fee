import re
import time

import pytest

from harnesslog.inspector.caps import FIELD
from harnesslog.inspector.web.prose import coloured, markdown


@pytest.mark.parametrize(
    "target", ["javascript:alert(1)", "JaVa&#83;cript:x", "data:image/png;base64,AA", "//example.com", "/ui", "file:/a"]
)
def test_only_web_and_mail_addresses_become_links(target):
    html = markdown(f'[a]({target}) ![b]({target}) <{target}> [c](https://example.com/?a="b) <mailto:a@example.com>')
    assert re.findall(r'(?:href|src)="([^"]*)"', html) == ["https://example.com/?a=%22b", "mailto:a@example.com"]


def test_markdown_hides_nothing_and_obeys_no_control_character():
    html = markdown('*a* <!-- b --> &#x202e; \u202e\n\n[c]: https://example.com\n\n```"><i>\n<b>\n```')
    assert all(shown in html for shown in ("&lt;!-- b --&gt; \\u202e \\u202e", "[c]: https", "&lt;b&gt;"))
    assert "<i>" not in html
    assert markdown("Plain words,\nand more.\n\n1 < 2") is markdown(">" * 50 + " deep") is None


@pytest.mark.parametrize(
    "piece",
    [
        "[",
        "![",
        "[a](b",
        "*_ ",
        ">" * 15 + "a\n" + "b\n" * 999,
        "|a" * 200 + "\n" + "|-" * 200 + "\n" + "a\n" * 200 + "\n",
    ],
    ids=lambda piece: piece[:5],
)
def test_intricate_markdown_takes_little_time_and_room(piece):
    began = time.process_time()
    assert len(markdown(piece * (FIELD // len(piece))) or "") < 20 * FIELD
    assert time.process_time() - began < 3


@pytest.mark.parametrize(
    ("output", "html"),
    [
        ("\x1b[1;31m<a>\x1b[22mb\x1b[m\x1b[Kc", "[bad bold]&lt;a&gt;[bad]bc"),
        ("\x1b[38;5;31ma\x1b[48;2;1;1;1;92mb\x1b[38:5:1mc", "a[good]bc"),
        ("\x1b[8mnot hidden", "not hidden"),
        ("\x1b[2J\x1b]0;x\x07\u202e", "\\x1b[2J\\x1b]0;x\\x07\\u202e"),
    ],
)
def test_only_colours_are_obeyed(output, html):
    assert re.sub(r'<span class="ansi (.*?)">(.*?)</span>', r"[\1]\2", str(coloured(output))) == html
