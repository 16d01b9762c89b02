import pyarrow as pa

def plain_lists(texts: pa.Array) -> list[list[dict[str, str]] | None]:
    """Parses each JSON text that is a list of objects with only strings in them. Gives None for any other.

    It also gives None for an empty list or object, and for half a surrogate pair, which the caller must count.
    """
