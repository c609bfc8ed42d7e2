from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from dashboard.common import audit_events
from dashboard.common.admin import FreshEdit, RecordAdmin

from . import events, sending
from .models import Delivery, Destination, Event, default_events


class DestinationForm(FreshEdit):
    events = forms.MultipleChoiceField(
        choices=Event.choices, initial=default_events, widget=forms.CheckboxSelectMultiple
    )


@admin.register(Destination)
class DestinationAdmin(admin.ModelAdmin):
    form = DestinationForm
    list_display = ["__str__", "events", "pool"]
    list_select_related = ["pool"]
    actions = ["send_a_test"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["address", "events", "pool", *self.get_readonly_fields(request, obj), "shown"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["secret"] if obj and obj.is_webhook else []

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        events.subscribe(obj)
        if change:
            audit_events.note(
                "changed", obj, ", ".join(name for name in form.changed_data if name != "shown")
            )

    @admin.action(description="Send a test", permissions=["change"])
    def send_a_test(self, request: HttpRequest, rows: QuerySet[Destination]) -> None:
        for destination in rows:
            events.post_test(destination)
        self.message_user(request, "The test is on its way. Deliveries shows how it went.")


@admin.register(Delivery)
class DeliveryAdmin(RecordAdmin):
    list_display = ["title", "destination", "state", "attempts", "error", "created_at", "next_attempt_at"]
    list_filter = ["state", "event"]
    list_select_related = ["destination"]
    search_fields = ["title"]
    actions = ["send_again"]
    deletable = True

    @admin.action(description="Send again", permissions=["change"])
    def send_again(self, request: HttpRequest, rows: QuerySet[Delivery]) -> None:
        self.apply(request, rows, sending.retry, "Queued again")
