"""Template filters for figures. A missing figure shows as a dash."""

import html
import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django import template
from django.core.serializers.json import DjangoJSONEncoder
from django.utils.html import conditional_escape, format_html, format_html_join
from django.utils.safestring import mark_safe

from .. import units
from ..web import forms, policy

register = template.Library()


def _register(name: str, render: Callable[..., str]) -> None:
    def apply(value: Any, argument: str | None = None) -> str:
        if value is None or value == "":
            return "–"
        return render(value) if argument is None else render(value, argument)

    register.filter(name, apply)


_register("number", units.number)
_register("measurement", units.measurement)
_register("seconds", lambda value: units.measurement(value * 1000))
_register("metric", units.metric)
_register("giga", lambda value, unit: units.metric(value * 1e9, unit))
_register("size", units.size)
_register("percent", lambda share: f"{share:.0%}" if abs(share) >= 0.095 else f"{share:.1%}")
_register("count", lambda value: f"{value:,}")
_register("duration", units.duration)
_register("settings", units.settings_text)
_register("words", lambda name: str(name).replace("_", " "))


@register.filter
def pairs(mapping: dict[str, Any] | None) -> list[tuple[str, Any]]:
    """`mapping.items` would find a user's key of that name first."""
    return list(mapping.items()) if mapping else []


@register.filter
def in_order(mapping: dict[str, Any], names: list[str]) -> list[Any]:
    return [mapping.get(name, "") for name in names]


@register.filter
def figures_in_order(figures: dict[str, Any], names: list[str]) -> list[str]:
    return [figure(figures.get(name, ""), name) for name in names]


@register.filter
def cells(values: list[Any]) -> str:
    """A row's cells. A template's loop would take most of a live table's time."""
    return format_html_join("", '<td class="number">{}</td>', ((str(value)[:80],) for value in values))


@register.filter
def figure(value: Any, name: str) -> str:
    """A compiler's or a device's figure, of which only the name tells the unit."""
    return units.figure(value, name)


@register.filter
def moment(when: datetime | None) -> str:
    """The browser rewords it as "5 min ago", so a live panel does not change as time passes."""
    if not when:
        return "–"
    return format_html('<time datetime="{}">{}</time>', when.isoformat(), f"{when:%Y-%m-%d %H:%M} UTC")


@register.filter
def json_text(value: Any) -> str:
    """JSON as an element's text. In a `<script>`, htmx would strip it."""
    return mark_safe(html.escape(json.dumps(value, cls=DjangoJSONEncoder), quote=False))


@register.filter
def code(message: object) -> str:
    """Messages put names in backticks, for the terminal."""
    return mark_safe(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", conditional_escape(str(message))))


register.filter(forms.sentence)
register.simple_tag(policy.plotly_style_ids)
