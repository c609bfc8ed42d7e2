"""An edit made on a stale page does not overwrite a newer one.

The form carries a digest of each value as the page showed it: see the `shown` tag.
"""

import hashlib

from django.http import QueryDict

from tuner.errors import InputError

PREFIX = "shown."


class StaleEdit(InputError):
    def __init__(self, current: dict[str, str]) -> None:
        saved = "".join(f"\n{_label(name)}: {text or '(empty)'}" for name, text in current.items())
        super().__init__(
            f"this was changed after you opened the page. Save again to replace what it is now:{saved}"
        )
        self.newer = {PREFIX + name: digest(text) for name, text in current.items()}


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def text_of(row: object, name: str) -> str:
    value = getattr(row, name)
    return "" if value is None else str(value)


def digest(text: str) -> str:
    """Browsers send CRLF."""
    return hashlib.sha256(text.replace("\r\n", "\n").strip().encode(errors="replace")).hexdigest()[:16]


def merged(sent: QueryDict, row: object, *names: str) -> dict[str, str]:
    """Each field as it was sent, or as `row` has it now if the user left it alone. The caller locks `row`."""
    values, conflicts = {}, {}
    for name in names:
        new, current = sent.get(name, ""), text_of(row, name)
        shown = sent.get(PREFIX + name, digest(current))
        values[name] = current if digest(new) == shown else new
        if digest(current) not in (shown, digest(values[name])):
            conflicts[name] = current
    if conflicts:
        raise StaleEdit(conflicts)
    return values
