"""The encoding of a user's text file."""

import chardet

from glibguard.errors import InputError

LARGEST_RECOGNISED = 20_000_000
_CANDIDATES = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 or cp1252. What looks like another code page is refused."""
    # chardet weighs only the start of what it is given, and a line of ASCII tells it nothing.
    telling = b"\n".join(line for line in data.splitlines() if not line.isascii())
    found = chardet.detect(telling, encoding_era=_CANDIDATES, max_bytes=LARGEST_RECOGNISED)["encoding"] or "utf-8"
    if found.lower().startswith("utf"):
        return found
    # Among code pages it can only guess, so its guess may confirm Excel's usual one and never replace it.
    if telling.decode(found, "replace") != telling.decode("cp1252", "replace"):
        raise InputError(
            f"It is not UTF-8 or UTF-16, and looks more like {found} than cp1252. Save it as UTF-8 (in Excel, "
            f"'CSV UTF-8'), or name its encoding, as in --encoding {found}."
        )
    return "cp1252"
