import os
import subprocess
import sys

CODE = """
import os, sys, django, threadpoolctl
from dashboard.stack import blas

blas.load_on_one_thread()
django.setup()
import dashboard.asgi, dashboard.urls, dashboard.console.management.commands.tune

threads = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
print(threads, "scipy" in sys.modules, "OPENBLAS_NUM_THREADS" in os.environ)
"""


def test_a_command_starts_without_scipy_or_blas_threads_and_passes_no_limit_on():
    environment = {name: text for name, text in os.environ.items() if not name.endswith("_NUM_THREADS")}
    printed = subprocess.check_output([sys.executable, "-c", CODE], env=environment, text=True)
    assert printed == "{1} False False\n"
