"""Users' text as it can be set: what is safe to show, what is one sign, and how wide it is."""

import re
import unicodedata
from collections.abc import Iterator

CELL = 0.602  # the width of a monospaced letter, in font sizes

# XML cannot hold controls or half a surrogate pair, and a direction override would reorder the words around it.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")
_JOINER, _AS_EMOJI = "\u200d", "\ufe0f"


def printable(text: str) -> str:
    """Return `text` with an escape for each character that would be invisible or do harm. Lines and tabs stay."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text.replace("\r\n", "\n")).replace("\n", "↵").replace("\t", "→")


def signs(text: str) -> Iterator[str]:
    """Yield what a reader takes for one character: a letter with its accents, a flag, a family of emoji."""
    sign = ""
    for character in text:
        half_flag = len(sign) == 1 and _is_regional(sign) and _is_regional(character)
        if sign and not (half_flag or sign[-1] == _JOINER or _attaches(character)):
            yield sign
            sign = ""
        sign += character
    if sign:
        yield sign


def is_emoji(sign: str) -> bool:
    wide_symbol = unicodedata.east_asian_width(sign[0]) == "W" and sign[0] < "\u2e80"
    return "\U0001f1e6" <= sign[0] <= "\U0001faff" or _AS_EMOJI in sign or wide_symbol


def cells(text: str) -> float:
    """Return the width of `text` in monospaced letters."""
    return len(text) if text.isascii() else sum(map(_sign_cells, signs(text)))


def shortened(text: str, room: float) -> str:
    """Return `text` on one line of at most `room` cells."""
    line = one_line(text[: 8 * int(room) + 8])
    if cells(line) <= room:
        return line
    kept = ""
    for sign in signs(line):
        if (room := room - _sign_cells(sign)) < 1:
            break
        kept += sign
    return kept + "…"


def runs_leftwards(text: str) -> bool:
    directions = list(map(unicodedata.bidirectional, text))
    return directions.count("R") + directions.count("AL") > directions.count("L")


def _sign_cells(sign: str) -> float:
    if is_emoji(sign):
        return 2.2
    if unicodedata.east_asian_width(sign[0]) in "WF":
        return 1.8
    # The scripts from India to Ethiopia have no monospaced form, and their vowel signs take room.
    return 1.4 + 0.8 * sum(unicodedata.category(c) == "Mc" for c in sign) if "\u0900" <= sign[0] < "\u1e00" else 1


def _attaches(character: str) -> bool:
    skin_tone, tag = "\U0001f3fb" <= character <= "\U0001f3ff", "\U000e0020" <= character <= "\U000e007f"
    return skin_tone or tag or character == _JOINER or unicodedata.category(character)[0] == "M"


def _is_regional(character: str) -> bool:
    return "\U0001f1e6" <= character <= "\U0001f1ff"
