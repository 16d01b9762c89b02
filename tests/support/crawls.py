"""Made-up pages, WARC files of them, and a small fastText model."""

import gzip
import random
import struct

WORDS = """the and with that have of to be river ferry morning harbour village bridge stone garden market winter summer
people children walked carried watched opened waited returned slowly quietly together before after under across between
house window letter story water light mountain evening road field little great old young would could never
always""".split()  # noqa: SIM905
GERMAN = "Der Fluss stieg am frühen Morgen über die Ufer, und die Fähre blieb den ganzen Tag im Hafen liegen. "
CHINESE = "清晨河水上涨，渡船整天停在港口里。村里的人站在桥上看着水面，谁也没有说话。"


def lines(seed=0, count=12, words=14):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=words)).capitalize() + "." for _ in range(count)]


def article(seed=0, count=12):
    return "\n".join(lines(seed, count))


def html(text):
    paragraphs = "".join(f"<p>{line}</p>" for line in text.split("\n"))
    return f"<html><body><nav><a href=/>Home</a></nav><main>{paragraphs}</main><footer>Imprint</footer></body></html>"


def record(block, kind="response", url="https://example.com/", **headers):
    fields = {"WARC-Type": kind, "WARC-Target-URI": url, "WARC-Date": "2025-01-02T03:04:05Z"}
    fields |= {"WARC-Record-ID": "<urn:uuid:1>", "Content-Type": "application/http; msgtype=response"}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()} | {"Content-Length": len(block)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"WARC/1.0\r\n{head}\r\n".encode() + block + b"\r\n\r\n"


def response(body, url="https://example.com/", status=200, content_type="text/html", http="", **headers):
    body = body.encode() if isinstance(body, str) else body
    start = f"HTTP/1.1 {status} Said\r\nContent-Type: {content_type}\r\n{http}\r\n".encode()
    return record(start + body, url=url, **headers)


def crawl(count=120, seed=0):
    """Gives records of which every step of the usual job drops or changes some."""
    records = []
    for n in range(count):
        text = article(seed * count + n - (n % 10 == 9))
        text = {
            3: GERMAN * 9,
            4: "Too short to be kept, and it says so.",
            5: f"{text}\nWrite to ann@ferry.org now.",
        }.get(n % 10, text)
        url = f"https://example.com/{'tag' if n % 10 == 6 else 'page'}/{seed}-{n}"
        records += [
            record(b"GET / HTTP/1.1\r\n\r\n", "request"),
            response(html(text), url, 404 if n % 10 == 7 else 200),
        ]
    return records


def compressed(records):
    return b"".join(gzip.compress(one, 1, mtime=0) for one in records)


def classifier():
    """Gives a model that labels a text "good" for the word river, and "bad" for the word casino."""
    settings = struct.pack("<14id", 793712314, 12, 2, 5, 5, 1, 5, 1, 3, 3, 0, 0, 0, 100, 1e-4)
    entries = [(b"</s>", 0), (b"river", 0), (b"casino", 0), (b"__label__good", 1), (b"__label__bad", 1)]
    words = struct.pack("<3iqq", 5, 3, 2, 5, -1) + b"".join(
        name + struct.pack("<xqb", 1, kind) for name, kind in entries
    )
    return (
        settings + words + struct.pack("<?qq6f", 0, 3, 2, 0, 0, 8, 0, 0, 8) + struct.pack("<?qq4f", 0, 2, 2, 1, 0, 0, 1)
    )
