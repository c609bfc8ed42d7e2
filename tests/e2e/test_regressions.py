"""Comparing and watching real kernels, with real compilers, git and servers."""

import json
import os
import shlex
import subprocess

import pytest
import yaml
from standardwebhooks import Webhook

import ridgetune
from tests.listeners import mail_server, webhook
from tests.optional import require_program
from tests.repositories import Repository
from tuner.suites.junit import read_junit

from .kernels import PROBLEM
from .processes import RIDGETUNE, ROOT, Site, wait_for

require_program("cc")
require_program("git")

TEXT = PROBLEM.format(name="scale", parameters="UNUSED = [1]")


def kernel(steps=50_000, factor=2, note=""):
    return f"""// {note}
void scale(float *y, const float *x) {{
    for (unsigned long s = 1, i = 0; i < {steps}; i++) {{
        s = s * 6364136223846793005UL + (s >> 7);
        __asm__ volatile("" : "+r"(s));
    }}
    for (int i = 0; i < 1000; i++) y[i] = {factor} * x[i];
}}
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(folder := tmp_path_factory.mktemp("served"))
    site.serve("--no-probes")
    (folder / "ridgetune").write_text(f'#!/bin/sh\nexec {shlex.join(RIDGETUNE)} "$@"\n')
    (folder / "ridgetune").chmod(0o755)
    site.environment |= {"RIDGETUNE_TOKEN": site.token, "PATH": f"{folder}:{os.environ['PATH']}"}
    yield site
    site.close()


@pytest.mark.slow
def test_revisions_rewrites_and_options_from_python(served, tmp_path):
    server, repository = ridgetune.connect(served.url, served.token), Repository(tmp_path)
    repository.commit("First", {"k/kernel.c": kernel()})
    repository.write({"k/kernel.c": kernel(200_000), "k/problem.toml": TEXT})
    problem, status = tmp_path / "k/problem.toml", repository.git("status", "--porcelain")

    slower = server.compare(problem, base="main", fail_slower="5%")
    assert (slower.verdict, slower.passed) == ("slower", False) and 0.15 < slower.interval[1] < 0.6
    assert slower.versions[0]["provenance"]["dirty"] and "main has no problem.toml" in slower.warnings[0]
    assert repository.git("status", "--porcelain") == status
    (unoptimised,) = server.compare(problem, options=["-O2", "-O0"], rank=True).versions
    assert (unoptimised["label"], unoptimised["cases"][0]["same_binary"]) == ("-O0", False)

    rewrites = {"fast.c": kernel(), "slow.c": kernel(5_000_000), "wrong.c": kernel(1, 3), "broken.c": "void"}
    rewrites |= {
        "crash.c": kernel(1, "*(volatile int *)0"),
        "deep/h.c": '#include "h.h"',
        "deep/h.h": kernel(1),
        "generator.toml": "temperature = 0.7",
    }
    repository.write({f"rewrites/{name}": text for name, text in rewrites.items()})
    ranked = server.compare(problem, tmp_path / "rewrites")
    assert [(each["label"], each["outcome"] or each["verdict"]) for each in ranked.versions] == [
        *(("deep/h.c", "faster"), ("fast.c", "faster"), ("slow.c", "slower")),
        *(("broken.c", "build_failed"), ("crash.c", "crashed"), ("wrong.c", "wrong_result")),
    ]
    assert ranked.passed and ranked.versions[2]["cases"][0]["rounds"] == 0
    repository.write(
        {"k/kernel.c": '#include "body.inc"', "k/body.inc": kernel(), "b/body.inc": kernel(1, 3)}
    )
    assert server.compare(problem, tmp_path / "b/body.inc").versions[0]["outcome"] == "wrong_result"
    for arguments, message in [
        ({}, "nothing to compare"),
        ({"base": "nowhere"}, "knows no revision"),
        ({"base": "main", "fail_slower": 5}, "share such as 5%"),
    ]:
        with pytest.raises(ridgetune.InputError, match=message):
            server.compare(problem, **arguments)


def test_python_versions_keep_their_own_modules(served, tmp_path):
    text = (
        TEXT.replace('"c"', '"python"').replace("kernel.c", "k.py").replace('compiler_options = ["-O1"]', "")
    )
    source = "import helper\ndef scale(config, y, x):\n    sum(range(helper.STEPS))\n    y[:] = 2 * x\n"
    for name, steps in ("a", 40_000), ("b", 5_000):
        (tmp_path / name).mkdir()
        for path, content in {"p.toml": text, "k.py": source, "helper.py": f"STEPS = {steps}"}.items():
            (tmp_path / name / path).write_text(content)
    found = ridgetune.connect(served.url, served.token).compare(tmp_path / "a/p.toml", tmp_path / "b/p.toml")
    assert found.verdict == "faster" and "+STEPS = 5000" in found.versions[0]["diff"]


@pytest.mark.slow
def test_git_bisect_finds_the_slow_commit_and_the_kernels_page_marks_it(served, tmp_path, page):
    repository = Repository(tmp_path)
    good = repository.commit(
        "Start", {"problem.toml": TEXT.replace('name = "scale"', 'name = "a/b?"'), "kernel.c": kernel()}
    )
    sources = [
        kernel(note="a"),
        kernel(150_000),
        kernel(150_000, note="b"),
        "broken",
        kernel(150_000, note="c"),
    ]
    sources += [kernel(150_000, note="d"), kernel(150_000, note="e")]
    commits = [
        repository.commit(f"Change {number}", {"kernel.c": text}) for number, text in enumerate(sources)
    ]
    repository.git("bisect", "start", "HEAD", good)
    repository.git("switch", "--detach", commits[3])
    command = [
        "ridgetune",
        "compare",
        "problem.toml",
        "--base",
        good,
        "--fail-slower",
        "50%",
        "--server",
        served.url,
    ]
    said = repository.git("bisect", "run", *command, environment=served.environment)
    assert f"{commits[1]} is the first" in said
    assert f"skip {commits[3]}" in repository.git("bisect", "log")

    page.goto(served.link)
    page.get_by_role("link", name="Kernels").click()
    page.get_by_role("link", name="a/b?").click()
    (step,) = page.locator("li:has(.badge.slower)").all_inner_texts()
    assert f"commit {commits[1][:10]} Change 1" in step and "before it" not in step
    page.wait_for_selector(".chart .legendtext:text('slower')")


@pytest.mark.slow
@pytest.mark.parametrize("system", ["github-actions", "gitlab-ci"])
def test_the_ci_examples_fail_a_slow_change_and_leave_reports(served, tmp_path, system):
    example = yaml.safe_load((ROOT / "docs/examples" / f"{system}.yml").read_text())
    origin, clone = Repository(tmp_path / "origin"), tmp_path / "clone"
    base = origin.commit("Start", {"kernels/problem.toml": TEXT, "kernels/kernel.c": kernel()})
    origin.git("switch", "--create", "change")
    origin.commit("Slow down", {"kernels/kernel.c": kernel(200_000)})
    if system == "gitlab-ci":
        (script,), depth = example["kernels"]["script"], []
    else:
        first, *_, last = example["jobs"]["compare"]["steps"]
        script, depth = last["run"], [f"--depth={first['with']['fetch-depth']}"]
    origin.git("clone", *depth, f"file://{origin.folder}", clone)
    variables = {
        "RIDGETUNE_SERVER": served.url,
        "GITHUB_STEP_SUMMARY": "kernels.md",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    ended = served.finish(served.start(["bash", "-e", "-c", script], variables, cwd=clone, **pipes), 1)
    assert (
        "past the threshold of 5%" in ended.stdout
        and "### scale: slower" in (clone / "kernels.md").read_text()
    )
    assert [case.outcome.value for case in read_junit((clone / "kernels.xml").read_bytes(), "")] == ["failed"]


@pytest.mark.slow
def test_swapping_gcc_for_clang_reaches_a_webhook_and_a_mail_server(site):
    gcc, clang = require_program("gcc"), require_program("clang")
    source = "#ifdef __clang__\n#define STEPS 200000\n#else\n#define STEPS 50000\n#endif\n" + kernel("STEPS")
    with webhook() as hook, mail_server() as smtp:
        site.serve(
            "--no-local-agent",
            "--no-probes",
            environment={"RIDGETUNE_SMTP_URL": f"smtp://127.0.0.1:{smtp.port}"},
        )
        agent = site.agent("host", environment={"CC": gcc})
        secret = site.api("/destinations", {"address": hook.url})["secret"]
        site.api("/destinations", {"address": "team@example.com"})
        study = site.submit(TEXT, {"kernel.c": source})
        wait_for(lambda: site.api(f"/studies/{study}/progress")["verdict"])
        assert site.remote("watch", "scale", "--threshold", "50%")["watches"][0]["threshold"] == 0.5
        wait_for(lambda: any(each["verdict"] for each in site.api("/comparisons")))

        agent.terminate()
        agent.wait(60)
        site.agent("host", environment={"CC": clang})
        wait_for(lambda: hook.requests and smtp.mails, "both notifications")
    data = Webhook(secret).verify(*hook.requests[0])["data"]
    (change,) = data["changes"]
    assert data["kernel"] == "scale" and data["speedup"] < 0.6 and "gcc" in change.partition("→")[0]
    ((recipients, mail),) = smtp.mails
    assert (recipients, mail["Subject"]) == (["team@example.com"], "[Ridgetune] scale is slower")
    assert "clang" in mail.get_content()


def test_the_command_alone_and_its_exit_statuses(site, tmp_path):
    for name, text in {
        "p.toml": TEXT.replace("UNUSED = [1]", ""),
        "kernel.c": kernel(),
        "wrong.c": kernel(factor=3),
    }.items():
        (tmp_path / name).write_text(text)
    found = json.loads(
        site.run("compare", tmp_path / "p.toml", tmp_path / "wrong.c", "--json", status=1).stdout
    )
    assert (found["verdict"], found["speedup"], found["interval"]) == ("wrong", None, None)
    assert found["versions"][0]["cases"][0]["config"] == {}
    assert "share such as 5%" in site.run("compare", "p.toml", "--fail-slower", "5", status=2).stderr
