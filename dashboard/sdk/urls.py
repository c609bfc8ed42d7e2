from django.urls import path

from dashboard.common import wheels

from . import wheel

urlpatterns = [
    path(wheel.PATH, wheel.download, name="client-wheel"),
    *wheels.earlier_routes(wheel.PACKAGE, wheel.download),
]
