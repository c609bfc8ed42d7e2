"""`ridgetune.tune` and `connect`, against a real server and agent."""

import dataclasses
import importlib
import inspect
import json
import sys
import threading
import time

import numpy as np
import pytest

import ridgetune
from tests.e2e.processes import EXAMPLES
from tests.optional import imported
from tests.tuner.layouts.test_hardware import output as nccl_output

from .conftest import QUICK

pytestmark = pytest.mark.usefixtures("server")
X = np.linspace(1, 2, 600).reshape(20, 30)


def outcomes(study, name="how"):
    return {trial.config[name]: trial.outcome for trial in study.trials}


def test_the_fastest_right_configuration_wins_and_the_result_shows_it():
    def wait(x, pause=0.004, scale=1):
        time.sleep(pause)
        return x * scale

    space = {"pause": [0, 0.004], "scale": [2, 1]}
    study = ridgetune.tune(wait, args=(X,), space=space, flops=600, tags="blur", **QUICK)
    assert (study.verdict, study.best.config) == ("faster", {"pause": 0, "scale": 1})
    assert study.baseline.config == {"pause": 0.004, "scale": 1} and study.speedup.low > 2
    table = study.dataframe()
    assert sorted(table[table.outcome == "wrong_result"].scale) == [2, 2] and len(table) == 4
    assert "faster" in repr(study) and "pause=0 scale=1" in study._repr_html_()
    assert len(json.loads(study.export())["trials"]) == 4
    assert "convergence" in study.plots() and "--" not in study.plot().to_json()
    assert ridgetune.connect().best("wait", sizes={"x_0": 20, "x_1": 30})["config"] == study.best.config
    assert ridgetune.connect().studies(1)[0].url == study.url


def test_a_time_limit_lifts_the_budget_and_a_parameter_can_depend_on_a_switch():
    def scaled(x, on=False, depth=0):
        return x * 2

    space = {"on": [False, True], "depth": {"values": range(5_000), "when": "on"}}
    study = ridgetune.tune(scaled, args=(X,), space=space, time_limit=0.5, **QUICK)
    assert json.loads(study.export())["stop_reason"] == "The time limit of 0.5 s was reached."
    assert all(trial.config["on"] or not trial.config["depth"] for trial in study.trials)


def test_written_arguments_are_found_and_the_callers_stay_as_they_were():
    def step(x, out, state, *, how):
        if how != "no output":
            out[...] = x + 1
        state["total"] += x.sum(axis=0) * (2 if how == "wrong total" else 1)
        if how == "spoils input":
            x[0, 0] = 0

    x, state = X.copy(), {"total": np.ones(30)}
    out = x + 1  # As after an earlier call, so a first launch does not change it.
    space = {"how": ["right", "no output", "wrong total", "spoils input", "right too"]}
    study = ridgetune.tune(step, args=(x, out, state), space=space, **QUICK)
    assert [how for how, outcome in outcomes(study).items() if outcome == "ok"] == ["right", "right too"]
    assert (x == X).all() and (out == X + 1).all() and (state["total"] == 1).all()


@dataclasses.dataclass
class Summary:
    mean: float
    label: str


def test_nested_returned_values_and_changed_objects_are_checked():
    def describe(x, log, how):
        log.append(2 if how == "log" else 1)
        rows = (x.sum(axis=1) + (how == "rows"), [int(x.argmax()) - (how == "index")])
        found = {
            "rows": rows,
            "summary": Summary(x.mean() * (1 + (how == "mean")), "b" if how == "label" else "a"),
        }
        return {"shape": {"rows": x}, "nothing": None}.get(how, found)

    wrong = ["rows", "index", "mean", "label", "log", "shape", "nothing"]
    log = []
    study = ridgetune.tune(describe, args=(X, log), space={"how": ["right", *wrong, "same"]}, **QUICK)
    assert outcomes(study) == {"right": "ok", "same": "ok", **dict.fromkeys(wrong, "wrong_result")}
    assert log == [] and "changes log" in study.warnings[0]


def test_tensors_views_and_objects_as_values_arrive_as_they_were_given():
    torch = imported("torch")

    def add(out, weights, flipped, dtype):
        assert weights.dtype == torch.bfloat16 and weights.requires_grad and flipped.strides == (8, 240)
        out += weights.detach().to(dtype)
        return out.sum(), flipped[3]

    out, weights = torch.zeros(64), torch.rand(64, dtype=torch.bfloat16, requires_grad=True)
    space = {"dtype": [torch.float32, torch.float64, torch.int32]}
    study = ridgetune.tune(add, args=(out, weights, X.T), space=space, **QUICK)
    assert outcomes(study, "dtype") == {torch.float32: "ok", torch.float64: "ok", torch.int32: "wrong_result"}
    assert not out.any()


def test_gradients_and_trained_weights_are_checked():
    torch = imported("torch")

    def step(model, scale, x, how):
        loss = (model(x) * scale).sum()
        (loss * (2 if how == "gradient" else 1)).backward()
        with torch.no_grad():
            model.bias -= model.bias.grad.sign() * (0.2 if how == "weights" else 0.1)
        return loss.detach()

    arguments = torch.nn.Linear(4, 2), torch.ones(2, requires_grad=True), torch.rand(4)
    study = ridgetune.tune(step, arguments, {"how": ["right", "gradient", "weights", "same"]}, **QUICK)
    assert [how for how, outcome in sorted(outcomes(study).items()) if outcome == "ok"] == ["right", "same"]

    class Scaled(torch.nn.Linear):
        def forward(self, x, times=1, unlisted=0):
            (super().forward(x).sum() * times).backward()

    study = ridgetune.tune(Scaled(4, 2), arguments[2:], {"times": [2, 1], "unlisted": [5]}, **QUICK)
    assert outcomes(study, "times") == {1: "ok", 2: "wrong_result"} and "unlisted=0" in study.warnings[0]


def test_keyword_arguments_reach_the_function():
    options = {"kwargs": {"shift": 3}, "reference": lambda x, shift: x + 3, **QUICK}
    assert ridgetune.tune(lambda x, k, shift=0: x + shift, (X,), {"k": [1]}, **options).best.outcome == "ok"


def test_callables_and_expressions_constrain_and_a_reference_decides():
    space = {"a": range(1, 5), "b": [1, 2, 3]}
    rules = ["a != 4", lambda a, b: a % b == 0, lambda config: config["a"] + config["b"] != 3]
    study = ridgetune.tune(
        lambda x, a=2, b=3: x * (a > 0), (X,), space, constraints=rules, reference=lambda x: x, **QUICK
    )
    assert sorted((trial.config["a"], trial.config["b"]) for trial in study.trials) == [
        (1, 1),
        (2, 2),
        (3, 1),
        (3, 3),
    ]
    with pytest.raises(ridgetune.TuningError, match=r"baseline failed \(wrong_result"):
        ridgetune.tune(lambda x, a: x, (X,), {"a": [1]}, reference=lambda x: -x, **QUICK)


def test_local_modules_and_data_travel_and_a_missing_library_is_named(tmp_path, monkeypatch):
    (tmp_path / "mylib").mkdir()
    (tmp_path / "mylib" / "__init__.py").write_text("")
    (tmp_path / "mylib" / "helper.py").write_text(
        "def offset():\n    return float(open('offset.txt').read())\n"
    )
    (tmp_path / "mylib" / "main.py").write_text(
        "def shift(x, k):\n    from . import helper\n    return x + helper.offset()\n"
    )
    (tmp_path / "offset.txt").write_text("3")
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "only_here.py").write_text("def same(x):\n    return x\n")
    monkeypatch.chdir(tmp_path)
    for folder in tmp_path, tmp_path / "site-packages":
        monkeypatch.syspath_prepend(folder)
    shift, only_here = importlib.import_module("mylib.main").shift, importlib.import_module("only_here")
    try:
        options = {"files": ["*.txt"], "reference": lambda x: x + 3}
        assert ridgetune.tune(shift, (X,), {"k": [1]}, **options, **QUICK).best.outcome == "ok"
        with pytest.raises(ridgetune.TuningError, match="only_here is not installed"):
            ridgetune.tune(lambda x, k: only_here.same(x), (X,), {"k": [1]}, **QUICK)
    finally:
        for name in "mylib", "mylib.main", "only_here":
            del sys.modules[name]


def test_kernel_source_needs_no_declarations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.h").write_text("static inline float twice(float x) { return 2 * x; }")
    source = """
    #include "twice.h"
    void scale(float *y, const float *x, double a, long n) {
        for (long i = 0; i < n - SHORT; i++) y[i] = a * twice(x[i]);
    }"""
    x = X.astype(np.float32)
    options = {"reference": lambda y, x, a, n: 2 * a * x, **QUICK}
    study = ridgetune.tune(source, (np.zeros_like(x), x, 1.5, x.size), {"SHORT": [0, 1]}, **options)
    assert outcomes(study, "SHORT") == {0: "ok", 1: "wrong_result"}


def test_a_handle_can_be_paused_resumed_and_extended():
    study = ridgetune.tune(lambda k: time.sleep(0.02), space={"k": range(9)}, budget=3, wait=False, **QUICK)
    with pytest.raises(TimeoutError):
        study.wait(0, progress=False)
    study.pause()
    assert (study.wait(progress=False).status, study.verdict, study.done) == ("paused", None, False)
    assert len(study.resume(progress=False).trials) == 3 and "nothing to check" in study.warnings[0]
    assert len(study.extend(2, progress=False).trials) == 5 and study.verdict


def test_an_array_travels_once(served, monkeypatch):
    sent, post = [], ridgetune.client.Client.post

    def counting(client, path, fields={}, uploads=()):  # noqa: B006
        sent.extend(len(content.getvalue()) for field, _, content in uploads if field == "piece")
        return post(client, path, fields, uploads)

    monkeypatch.setattr(ridgetune.client.Client, "post", counting)
    large = np.random.default_rng().random(300_000)
    for _ in range(2):
        ridgetune.tune(lambda x, k: x.sum(), (large,), {"k": [1]}, **QUICK)
    assert large.nbytes < sum(sent) < 1.2 * large.nbytes


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (lambda x, k: x, {"args": (np.broadcast_to(1.0, 2**30),)}, "argument x takes 8.00 GiB"),
        (lambda x, k: x, {"args": X}, r"args: expected a tuple"),
        (lambda x, tile: x, {}, "is no valid call"),
        (lambda x, k: LOCK, {}, "uses LOCK"),
        (lambda x, k: x, {"space": {"k": []}}, "from 1 to"),
        (lambda x, k: x, {"constraints": ["kk > 1"]}, "kk"),
        (lambda x, k: x, {"constraints": lambda k: False}, "allows no configuration"),
        (lambda x, k: x, {"baseline": {"k": 7}}, "baseline.k"),
        (lambda x, k: x, {"budgt": 7}, "did you mean budget"),
        (lambda x, y, k: np.copyto(x, 0), {"args": (X[:10], X[5:])}, "shares memory"),
        ("missing.toml", {"args": (), "space": None, "timing": None}, "missing.toml"),
        ("problem.toml", {}, "cannot be given with a problem file"),
    ],
)
def test_what_cannot_be_tuned_is_refused_by_name(target, options, message):
    options = {"args": (X,), "space": {"k": [1, 2]}, **QUICK, **options}
    with pytest.raises(ridgetune.InputError, match=message):
        ridgetune.tune(target, **{name: each for name, each in options.items() if each is not None})


def test_a_failing_baseline_raises_with_its_traceback():
    with pytest.raises(ridgetune.TuningError, match="ZeroDivisionError") as raised:
        ridgetune.tune(lambda k: 1 / k, space={"k": [0, 1]}, **QUICK)
    assert "test_tune.py" in raised.value.log
    with pytest.raises(ridgetune.TuningError, match="differs from call to call"):
        ridgetune.tune(lambda k: np.random.rand(), space={"k": [0]}, **QUICK)


@pytest.mark.slow
def test_a_connection_offers_what_the_commands_do(server, served, tmp_path):
    problem = EXAMPLES / "saxpy_c" / "problem.toml"
    assert server.space(problem)["legal"] > 2
    sweep = server.sweep(problem, [{"n": 64}, {"n": 128}], budget=1, progress=False)
    assert [row["sizes"]["n"] for row in sweep.rows] == [64, 128] and "def lookup" in sweep.export("python")
    assert server.sweep(sweep.id).status == "finished" and server.best("no such problem") is None
    shapes = [{"n": np.int64(64), "weight": 3}, {"n": 128}]
    sweep = server.sweep(problem, shapes=shapes, variants=1, budget=1, progress=False)
    assert [(row["weight"], row["variant"]) for row in sweep.rows] == [(3, 0), (1, 0)]
    (sweep := server.sweep(problem, shapes=shapes, wait=False)).cancel()
    assert sweep.status == "cancelled" and "cancelled" in repr(sweep)

    (recording := tmp_path / "results.csv").write_text("tile,time_ms\n1,3.0\n2,1.0\n4,2.0\n")
    assert server.import_results(recording).best.config == {"tile": 2}
    assert server.tune(recording, progress=False).best.time_ms == 1

    shape = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 16,
        "num_hidden_layers": 8,
    }
    (tmp_path / "config.json").write_text(
        json.dumps({**shape, "model_type": "llama", "vocab_size": 32000}), "utf-16"
    )
    for model in "llama-3-8b", tmp_path:
        assert server.plan(model, "H100", seq=2048, global_batch=64, tp=[2])["layouts"]

    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_one.py").write_text("def test_good(): pass\ndef test_bad(): assert 0\n")
    (tmp_path / "suite.toml").write_text('[[tests]]\nfile = "tests/test_*.py"\ndevices = 1\n')
    run = server.suite(tmp_path / "suite.toml", progress=False)
    assert not run.passed and sorted(test["outcome"] for test in run.tests) == ["failed", "passed"]

    [agent] = server.agents()
    assert server.drain(agent["id"])["status"] == "draining"
    assert server.drain(agent["id"], draining=False)["status"] == "online"
    with pytest.raises(ridgetune.NotFoundError, match="no study 999"):
        server.study(999)
    with pytest.raises(ridgetune.AuthenticationError):
        ridgetune.connect(served.url, "wrong").agents()


def test_every_public_name_has_a_docstring():
    modules = ridgetune, ridgetune.kernel_tuner
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = [each for each in public if inspect.isclass(each) and not issubclass(each, Exception)]
    members = [
        each for kind in classes for name, each in inspect.getmembers(kind) if not name.startswith("_")
    ]
    methods = [each for each in members if inspect.isfunction(each) or isinstance(each, property)]
    assert len(methods) > 30 and [each for each in public + methods if not inspect.getdoc(each)] == []


def test_a_plan_reads_files_as_the_command_does(server, tmp_path):
    runs, one, two = tmp_path / "runs.csv", tmp_path / "one.log", tmp_path / "two.log"
    runs.write_text("tp;mbs;status;Größe\r\n2;1;ok;ß\r\n", "cp1252")
    one.write_text(nccl_output(1, 8, 470.0), "utf-16")
    two.write_text(nccl_output(2, 8, 190.0))

    found = server.plan("llama3-1b", "H100", tp=[2], calibrate=runs, nccl_tests=[one, two], tokens="1.4T")

    assert 'runs.csv: columns not used: "Größe".' in found["assumptions"]
    assert (found["cluster"]["link_gbs"], found["cluster"]["network_gbs"]) == (470, 190)
    assert found["tokens"] == 1.4e12
    assert server.plan("llama3-1b", "H100", tp=[2], nccl_tests=str(one))["cluster"]["link_gbs"] == 470
    for content, cause in (b"PK\x03\x04\x14\x00\xff", "workbook"), (b" " * 2**21, "at most"):
        runs.write_bytes(content)
        with pytest.raises(ridgetune.InputError, match=cause):
            server.plan("llama3-1b", "H100", calibrate=runs)


def test_a_layout_study(server, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys\nfrom rates import RATES\nprint('rate:', RATES[sys.argv[1]])"
    )
    (tmp_path / "rates.py").write_text("RATES = {'1': '850', '2': '1.4K'}")
    (tmp_path / "layouts.toml").write_text(
        """
        command = "false {micro_batch}"
        model = {layers = 2, hidden = 128, ffn = 512, heads = 2, vocab = 1024}
        job = {seq = 64, global_batch = 8}
        cluster = {per_node = 4}
        space = {micro_batch = [1, 2]}
        metric = {name = "rate", goal = "maximise"}
        """
    )

    study = server.layouts(
        tmp_path / "layouts.toml",
        command=["{python}", "train.py", "{micro_batch}"],
        send=["rates.py"],
        device="cpu",
        gpus_per_node=1,
        launches=2,
        progress=False,
    )

    assert (study.best["layout"]["micro_batch"], study.best["value"]) == (2, 1400)
    assert study.document["launch_limit"] == 2
    assert server.layouts(study.id).trials == study.trials
