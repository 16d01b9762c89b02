"""Writes the inputs that the fuzzers start from, and the words that libFuzzer may insert. Needs no package.

Usage: python seeds.py FOLDER
"""

import itertools
import json
import string
import sys
import tarfile
from pathlib import Path

WORDS = {
    "json": [
        *rb'" \ \u \ud83d \ude00 \u0000 \udbff \udfff \n \" "text": {} [] null true false NaN -Infinity 1e+ 0.'.split(),
        *(character.encode() for character in "é中😀\u0085\u2028\u2029\ud7ff\U0010ffff"),
        *(b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80", b"a" * 60),
    ],
    "tar": [
        *b"ustar path= linkpath= size= GNU.sparse.name= GNU.sparse. 77777777777 4611686018427387904".split(),
        *(b"\x80\0\0\0", b"\x80\0\0\0\x3f\xff\xff\xff", b"9 size=1\n", b"9 path=a\n", b"00000001000\0"),
    ],
    "cast": [
        *b"nan nan(1) inf Infinity true FALSE 0x1p3 e- a: 1:1; 65519.9 65520 3.4028236e38 1e-46 1.8e308 4e-324".split(),
        *(str(2**bits - less).encode() for bits in (7, 8, 15, 16, 31, 32, 63, 64) for less in (0, 1)),
        b"\xff\xfe\xff",
    ],
}


def json_seeds():
    prose = 'A "quoted" line\nof é, 中 and 😀,\twith \\ and enough plain text to fill a block of a vector. '
    names = ("".join(letters) for letters in itertools.product(string.ascii_letters, repeat=2))
    too_wide = json.dumps(dict.fromkeys(itertools.islice(names, 2049), 0), separators=(",", ":"))
    texts = [
        '{"text": "a", "n": -1.5e3, "o": {"a": [true, null, {}]}}\r\n\n{"n": 0, "n": NaN, "b": false}\n[1]\n{"cut": "a',
        r'{"text": "\ud83d\ude00 \ud83d \ude00 \u00e9\/\b\f\r", "\udc00": -Infinity}',
        r'{"first": 0, "unwanted": "\ud800", "nested": {"\ud800": ["\udfff"]}}',
        '{"text":\n [1E+2, "\x01"]}',
        '"\u0085\u2028\u2029"',
        prose,
        json.dumps({"text": prose * 3}),
        json.dumps({"other": prose * 3, "text": prose * 3}, ensure_ascii=False),
        json.dumps({"text": prose * 50}, ensure_ascii=False),
        *('{"a":' + "[" * depth + "]" * depth + "}" for depth in (255, 256)),
        too_wide + '\n{"text": "after"}',
    ]
    return [text.encode() for text in texts]


def headers(name, tar_format, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(tar_format)


def with_field(header, at, value):
    changed = bytearray(header)
    changed[at : at + len(value)] = value
    changed[148:156] = b" " * 8
    changed[148:155] = b"%06o\0" % sum(changed)
    return bytes(changed)


def tar_seeds():
    gnu, pax, block = tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, bytes(512)
    plain = headers("c.txt", gnu, size=1) + b"x".ljust(512, b"\0")
    old_sparse = with_field(headers("holes", gnu, type=tarfile.GNUTYPE_SPARSE), 482, b"\1")
    for_all = tarfile.TarInfo.create_pax_global_header({"comment": "for all"})
    archives = [
        plain + block,
        headers("folder/" * 20 + "a.txt", tarfile.USTAR_FORMAT) + headers("folder", gnu, type=tarfile.DIRTYPE),
        old_sparse + (bytes(504) + b"\1").ljust(512, b"\0") + block + plain,
        headers("holes", pax, pax_headers={"GNU.sparse.name": "real", "path": "made up", "GNU.sparse.major": "1"}),
        for_all + plain,
        with_field(headers("é", pax)[:512], 156, tarfile.SOLARIS_XHDTYPE) + headers("é", pax)[512:],
        headers("é", pax)[:-512] + for_all + plain,
    ]
    # Some types have no data, whatever their size says.
    archives += [headers("typed", gnu, type=bytes([flag]), size=1) + block for flag in b"1234567"]
    for tar_format in (gnu, pax):
        link = headers("b.txt", tar_format, type=tarfile.LNKTYPE, linkname="l" * 200)
        archives += [
            headers("é" * 80 + ".txt", tar_format) + link + plain + block,
            headers("huge", tar_format, size=2**40),
        ]
    return archives


def cast_seeds():
    """Gives cells after seven bytes, which are the options that cast_checks.h reads."""
    scalars = ["0", "-128", "+255", "65504", "1.5e-3", "-inf", "NaN", "1e999", "1e-999", "True", " 1 ", ""]
    entries = ["a:1;1:0", "1:1;0:1;01:0", " a : 1 ; ", "a:1;a:0", "a", ";".join(f"{n}:1" for n in range(40)), ""]
    cells_by_shape = [scalars, ["1;0;1", "1;;2", *scalars], entries, entries]
    return [
        bytes([shape, kind, kind // 4, 0, 1, kind, 12 - kind]) + b"\xff".join([*map(str.encode, cells), b"\xfe"])
        for shape, cells in enumerate(cells_by_shape)
        for kind in range(13)
    ]


def write_seeds(folder):
    """Writes the seeds, and gives their paths, whose suffix names the parser."""
    paths = []
    for parser, seeds in {"json": json_seeds(), "tar": tar_seeds(), "cast": cast_seeds()}.items():
        (folder / parser).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            paths.append(folder / parser / f"{number}.{parser}")
            paths[-1].write_bytes(seed)
        words = ("".join(f"\\x{byte:02x}" for byte in word) for word in WORDS[parser])
        (folder / f"{parser}.dict").write_text("".join(f'"{word}"\n' for word in words))
    return paths


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
