"""From the bytes of a web page to its text."""

import collections
import contextlib
import re

NOT_AS_DECLARED = "not in its declared encoding"
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE)
#: To a browser, these names stand for larger encodings than Python's.
_AS_IN_BROWSERS = {"shift_jis": "cp932", "euc_kr": "cp949", "gbk": "gb18030", "big5": "cp950", "iso8859-11": "cp874"}
_UNDECODED = "\ufffd"

# Beyond these, the parser or the extractor takes time that grows with the square of the page's size.
_MOST_DEPTH, _MOST_TAGS, _MOST_OPTIONS, _MOST_ATTRIBUTES = 512, 300_000, 10_000, 10_000
#: The extractor reads what an element holds once more for each element around it. A tag costs as much as some text.
_MOST_WORK, _TAG_WORK = 10**9, 100
_HARMLESS_TAGS, _HARMLESS_CHARACTERS = 4000, 300_000
_TAG = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|(script|style)\b[^<]*+(?:<(?!/\1)[^<]*+)*+|(/?)([a-z][^\s/>]*)([^>]*))",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
#: Elements that have no content, or that the next of their kind ends.
_NEVER_NESTED = re.compile(
    "a|area|base|body|br|col|colgroup|d[dt]|embed|form|head|hr|html|img|input|li|link|meta|opt(group|ion)|p|param"
    "|r[pt]|source|t[dhr]|tbody|track|wbr"
)


class NoText(Exception):
    """Says why a page is filtered."""


def decoded(content: bytes, content_type: str) -> str:
    """Decodes a page as it declares. One that is valid UTF-8 is that, whatever it declares."""
    from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5

    if not content.isascii() or not (b"\0" in content or b"\x1b" in content):  # as UTF-16 and ISO-2022 may be
        with contextlib.suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    declared = _CHARSET.search(content_type)
    encoding = declared and map_encoding_to_html5(declared[1], fallback_utf8=False)
    encoding = encoding or detect_encoding(content, from_html_meta=True) or "utf-8"
    return content.decode(_AS_IN_BROWSERS.get(encoding, encoding), "replace").removeprefix("\ufeff")


def main_text(content: bytes, content_type: str, main_content: bool) -> str:
    from resiliparse.extract.html2text import extract_plain_text

    html = decoded(content, content_type)
    if (len(html) > _HARMLESS_CHARACTERS or html.count("<") > _HARMLESS_TAGS) and (excess := _excess_in(html)):
        raise NoText(f"the HTML has {excess}")
    text = extract_plain_text(html, main_content=main_content, alt_texts=False)
    # A crawler may have cut the last character.
    if _UNDECODED in text.rstrip(_UNDECODED) and _UNDECODED.encode() not in content:
        raise NoText(NOT_AS_DECLARED)
    return text.rstrip(_UNDECODED)


def _excess_in(html: str) -> str | None:
    """Says what a page has too much of. It judges the depth by the tags that are open, without parsing."""
    depth = options = work = passed = 0
    open_tags = collections.Counter[str]()
    for count, tag in enumerate(_TAG.finditer(html)):
        _, is_end, name, attributes = tag.groups("")
        name, work, passed = name.lower(), work + depth * (_TAG_WORK + tag.end() - passed), tag.end()
        if is_end and open_tags[name]:
            depth, open_tags[name] = depth - 1, open_tags[name] - 1
        elif name and not is_end and not _NEVER_NESTED.fullmatch(name) and (name == "div" or attributes[-1:] != "/"):
            depth, open_tags[name] = depth + 1, open_tags[name] + 1
        options = 0 if name == "select" else options + (name == "option" and not is_end)
        if depth > _MOST_DEPTH:
            return f"elements nested over {_MOST_DEPTH} deep"
        if count >= _MOST_TAGS or options > _MOST_OPTIONS or work > _MOST_WORK:
            return "too many elements"
        if len(attributes) > _MOST_ATTRIBUTES and len(_QUOTED.sub(" ", attributes).split()) > _MOST_ATTRIBUTES:
            return "too many attributes"
    return "too many elements" if work + depth * (len(html) - passed) > _MOST_WORK else None
