from django.urls import path

from dashboard.common.live.pages import live_path

from . import pages, views

urlpatterns = [
    live_path("kernels/", pages.KernelListPage, "kernel-list"),
    live_path("kernels/history/", pages.KernelPage, "kernel"),
    path("watches/new/", views.watch, name="watch-new"),
    path("watches/<int:watch_id>/settings/", views.change, name="watch-change"),
    path("watches/<int:watch_id>/check/", views.check_now, name="watch-check"),
    path("slowdowns/<int:slowdown_id>/accept/", views.accept, name="slowdown-accept"),
]
