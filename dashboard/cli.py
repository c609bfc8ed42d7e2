"""The `ridgetune` command. Each subcommand is a Django management command."""

import os
import signal
import sys
from importlib import import_module

USAGE = """\
usage: ridgetune COMMAND [options]

  serve      run the server, its worker and a local agent
  tune       tune a problem to the end, here or on a server
  sweep      tune a problem over several sizes and device models
  capture    record the autotuned Triton kernels that a program launches
  tables     tune those, and write tables for the program to use
  compare    set versions of a kernel against each other, also in CI
  watch      measure a tuned kernel again and again, and report slowdowns
  explain    say why a trial is slow, from its binary and its counters
  space      count a problem's configurations
  roofline   measure what this host's devices can do
  replay     run the search against recorded results
  suite      run a distributed test suite, here or on a server
  tvm        measure a TVM MetaSchedule database or candidate cache
  import     store another tool's results as a study
  export     write a study, its winner or a dispatch table
  plan       rank parallel layouts for training a language model
  layouts    find the fastest layout by launching a training command
  predict    apply the layout cost models to a table of runs
  token      print an API token, an enrolment token or a sign-in link
  worker     run one more background worker for a team's server
  backup     write all data to one file
  restore    read such a file into a new database

`ridgetune COMMAND --help` shows a command's options, and `ridgetune help` lists Django's commands."""

# These need no data, and start in half the time when Django's apps are not loaded.
_STANDALONE = ("space", "replay", "plan", "predict", "capture", "tables")


def main() -> None:
    try:
        _run()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Python would report that again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def _run() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(USAGE)
        return
    # Not setdefault: the user's shell may name another project's settings.
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    if (name := sys.argv[1]) in _STANDALONE:
        # Their matrices are small, and a pool of BLAS threads only gets in the way.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        import_module(f"dashboard.console.standalone.management.commands.{name}").Command().run_from_argv(
            sys.argv
        )
        return
    from dashboard.stack import blas, memory

    memory.collect_rarely()
    blas.load_on_one_thread()
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line, get_commands

    from tuner.messages import quote, suggest

    try:
        import dashboard.settings  # noqa: F401 - Django would hide this error behind "unknown command"
    except ImproperlyConfigured as error:
        print(f"ridgetune: {error}", file=sys.stderr)
        sys.exit(2)
    django.setup()
    if name not in (known := [*get_commands(), "help", "version"]) and not name.startswith("-"):
        print(f"ridgetune: unknown command {quote(name)}{suggest(name, known)}", file=sys.stderr)
        sys.exit(2)
    execute_from_command_line()
