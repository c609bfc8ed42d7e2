from django.contrib import admin
from django.urls import include, path

from dashboard.common import wheels
from dashboard.fleet.hosts import joining

admin.autodiscover()
admin.site.site_header = admin.site.site_title = "Ridgetune"
admin.site.index_title = "Administration"

from .api import api  # noqa: E402

handler400 = "dashboard.common.web.refusals.bad_request"
urlpatterns = [
    path("", include("dashboard.accounts.urls")),
    path("", include("dashboard.exchange.urls")),
    path("", include("dashboard.fleet.urls")),
    path("", include("dashboard.overview.urls")),
    path("", include("dashboard.rooflines.urls")),
    path("", include("dashboard.work.urls")),
    path("", include("dashboard.operations.urls")),
    path(joining.WHEEL_PATH, joining.download),
    *wheels.earlier_routes(joining.PACKAGE, joining.download),
    path("api/", api.urls),
    path("admin/", admin.site.urls),
]
