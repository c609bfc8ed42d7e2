"""The stack that `import ridgetune` starts. It prints how to reach it, and ends with its parent."""

import json
import os
import signal
import sys
import threading
from importlib import import_module

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError

from dashboard.stack import blas, memory
from tuner.errors import InputError


def _serve(stop: threading.Event) -> None:
    memory.collect_rarely()
    blas.load_on_one_thread()
    django.setup()
    from dashboard.accounts import services
    from dashboard.console.commands import Command
    from dashboard.console.embedded import allowing, embedded
    from dashboard.fleet.hosts.agents import default_pool
    from dashboard.stack import local_agent

    Command().open_data()
    user = services.first_administrator()
    default_pool()
    # Whoever calls from Python can run commands on this host anyway.
    with embedded([*allowing(["command"]), "--cpu-slots", str(os.cpu_count())]) as host:
        stack = host.serve(local_agent.claim())
        import_module(settings.ROOT_URLCONF)  # The API loads while the agent starts.
        host.wait_for_agent()
        link = stack.url + services.create_sign_in_path(user, "/studies/")
        _greet(url=stack.url, token=services.create_process_token(user), sign_in_url=link)
        stop.wait()


def _greet(**fields: str) -> None:
    print(json.dumps(fields), flush=True)


def _main() -> None:
    stop = threading.Event()

    def follow_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    threading.Thread(target=follow_parent, daemon=True).start()
    # This server is on loopback, whatever address the data folder's usual server has.
    os.environ.pop("RIDGETUNE_URL", None)
    try:
        _serve(stop)
    except (CommandError, ImproperlyConfigured, InputError) as error:
        _greet(error=str(error))


if __name__ == "__main__":
    _main()
