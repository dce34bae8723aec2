"""Users' text, made safe to show."""

import re

# Control characters but the tab and the line feed, marks that reverse the text, and what XML forbids.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    r"""With such characters spelled as Python does: \x1b."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)
