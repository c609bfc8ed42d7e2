from django.urls import path

from dashboard.common.live.pages import live_path

from .web import pages, views

urlpatterns = [
    live_path("suites/", pages.SuiteListPage, "suite-list"),
    path("suites/new/", views.new_run, name="suite-new"),
    live_path("suites/<int:run_id>/parts/<int:part_id>/", pages.PartPage, "suite-part"),
    path("suites/<int:run_id>/again/failed/", views.repeat_failed, name="suite-again-failed"),
    path("suites/<int:run_id>/junit.xml", views.junit, name="suite-junit"),
]
