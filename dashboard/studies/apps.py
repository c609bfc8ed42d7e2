from django.apps import AppConfig


class StudiesConfig(AppConfig):
    name = "dashboard.studies"
    job_handlers = [
        "engine.results",
        "judging.checks",
        "judging.retiming",
        "judging.verdicts",
        "explaining.inspections",
        "shapes.results",
    ]
