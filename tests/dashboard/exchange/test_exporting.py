import json
import re
from pathlib import Path

import pytest
from asgiref.sync import async_to_sync

from agents.protocol.results import Failed, Outcome
from dashboard.exchange import downloads, exporting
from dashboard.studies.engine import sweeps
from dashboard.studies.models import Study
from dashboard.studies.options import Options
from tests.dashboard.studies.problems import TEXT, bowl, submit, toy_files, tuned
from tests.optional import require_module

FAILURES = dict(enumerate([each for each in Outcome if each != Outcome.OK], 1))
KEPT = (
    "number",
    "config",
    "outcome",
    "value",
    "samples",
    "figures",
    "reason",
    "flops",
    "bytes",
    "finished_at",
)


def bowl_with_failures(candidate):
    if candidate.config["Y"] == 4:
        return Failed(FAILURES[candidate.config["X"]], "it went wrong")
    return bowl(candidate)


@pytest.fixture
def study(fleet, owner):
    fleet.join(bowl_with_failures)
    return tuned(fleet, owner, budget=24)


def text_of(study, format_name):
    return "".join(exporting.export_study(study.owner, study, format_name).pieces)


def test_each_export_imports_again_without_loss(study, bring, monkeypatch):
    monkeypatch.setattr(exporting, "_PAGE", 7)
    assert len(set(study.trials.values_list("outcome"))) == len(Outcome)
    for format_name in "t4", "cache", "csv", "json":
        copy = Study.objects.get(id=bring(text_of(study, format_name), "x")["study"])
        assert list(copy.trials.order_by("number").values(*KEPT)) == list(
            study.trials.order_by("number").values(*KEPT)
        )
        for name in "name", "device_model", "sizes", "workload", "leader_value":
            assert getattr(copy, name) == getattr(study, name)
        copy.delete()


def test_t4_validates_against_the_schema(study):
    require_module("kernel_tuner")
    require_module("jsonschema")
    import jsonschema
    import kernel_tuner

    schema = Path(kernel_tuner.__file__).parent / "schema/T4/1.0.0/results-schema.json"
    document = json.loads(text_of(study, "t4"))
    jsonschema.validate(document, json.loads(schema.read_text()))
    invalidities = {result["invalidity"] for result in document["results"]}
    assert invalidities == {"correct", "compile", "runtime", "timeout", "correctness"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_kernel_tuner_simulates_on_our_cache_and_we_read_what_it_writes(study, tmp_path, bring):
    require_module("kernel_tuner")
    from kernel_tuner import file_utils, tune_kernel, util

    cache = tmp_path / "cache.json"
    cache.write_text(text_of(study, "cache"))
    parameters = {"X": [1, 2, 3, 4, 5, 6], "Y": [1, 2, 3, 4]}
    results, environment = tune_kernel(
        "toy", "void toy() {}", 100, [], parameters, cache=str(cache), simulation_mode=True, quiet=True
    )
    best = environment["best_config"]
    assert (len(results), best["X"], best["Y"], best["time"]) == (24, 4, 3, study.leader_value)
    assert sum("__error__" in result for result in results) == 6

    file_utils.store_output_file(str(tmp_path / "t4.json"), results, parameters)
    assert [bring((tmp_path / "t4.json").read_bytes())[key] for key in ("trials", "failed")] == [24, 6]
    # It goes on with our file, and is interrupted.
    util.store_cache("7,1", {"X": 7, "Y": 1, "time": 0.5}, str(cache), util.read_cache(str(cache))["cache"])
    assert bring(cache.read_bytes())["best"]["config"] == {"X": 7, "Y": 1}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cache_has_the_entry_point_and_no_problem_size_that_was_not_given(fleet, owner, tmp_path, bring):
    require_module("kernel_tuner")
    from kernel_tuner import tune_kernel

    def simulate(study, size):
        (cache := tmp_path / "cache.json").write_text(text_of(study, "cache"))
        parameters = {"X": [1, 2, 3, 4, 5, 6], "Y": [1, 2, 3, 4]}
        return tune_kernel(
            "toy", "void toy() {}", size, [], parameters, cache=str(cache), simulation_mode=True
        )

    fleet.join(bowl)
    study = tuned(fleet, owner, TEXT.replace('name = "toy"', 'name = "my study"'), budget=24)
    assert len(simulate(study, (64, 64))[0]) == 24
    foreign = {key: each for key, each in json.loads(text_of(study, "cache")).items() if key != "ridgetune"}
    assert len(simulate(Study.objects.get(id=bring(json.dumps(foreign))["study"]), 7)[0]) == 24
    sized = Study.objects.get(id=bring(json.dumps({"problem_size": [8, 2], **foreign}))["study"])
    assert len(simulate(sized, (8, 2))[0]) == 24
    with pytest.raises(ValueError, match="different problem_size"):
        simulate(sized, (8, 4))


def test_the_winner_as_code(study):
    assert text_of(study, "C").splitlines()[1:] == ["#define X 4", "#define Y 3"]
    assert text_of(study, "flags") == "-DX=4 -DY=3\n"
    assert text_of(study, "triton").endswith("\ntriton.Config({'X': 4, 'Y': 3})\n")


def test_the_winner_comes_with_its_macros_compiler_and_options(fleet, owner):
    fleet.join(bowl)
    text = f'compiler_options = ["-O{{Y}}", "-DN={{n}}", "-lm"]\n{TEXT}[macros]\nROWS = "({{X}} + 1)"'
    study = tuned(fleet, owner, text, budget=24)
    assert text_of(study, "flags") == "-DX=4 -DY=3 '-DROWS=(4 + 1)' -O3 -DN=100 -lm\n"
    title, *lines = text_of(study, "c").splitlines()
    assert "Build it with: -O3 -DN=100 -lm" in title and lines[-1] == "#define ROWS (4 + 1)"


@pytest.mark.parametrize(("source", "macro"), [(b"X Y", ""), (b"X Y MORE", "'-DMORE=-O3 -g' ")])
def test_a_parameter_that_only_holds_options_is_no_macro_of_the_winner(fleet, owner, source, macro):
    fleet.join(bowl)
    text = 'compiler_options = ["{MORE}"]\n' + TEXT.replace("Y = [", 'MORE = ["-O3 -g"]\nY = [')
    assert text_of(tuned(fleet, owner, text, source, budget=24), "flags") == f"-DX=4 {macro}-DY=3 -O3 -g\n"


def test_an_unroll_factor_of_zero_is_exported_as_no_count(fleet, owner):
    fleet.join(bowl)
    text = TEXT.replace("Y = [", "U = [0]\nW = [0]\nY = [")
    study = tuned(fleet, owner, text, b"// U\n#pragma unroll U\n#pragma unroll W\nint w = W;", budget=24)
    assert text_of(study, "flags") == "-DX=4 -DU= -DW=0 -DY=3\n"
    assert "measured without the line #pragma unroll U." in text_of(study, "c")


def test_a_sweep_as_a_dispatch_table(fleet, owner, pool, client_of):
    fleet.join(lambda candidate: 1.0 + abs(candidate.config["X"] - candidate.scalars["n"] // 100))
    sweep = sweeps.submit(
        owner, pool, toy_files(), Options(24, strategy="grid"), [{"n": 200}, {"n": 600}], []
    )
    path = f"/api/sweeps/{sweep.id}/export"
    assert "has not finished" in client_of("viewer").get(path).json()["detail"]
    fleet.run()
    module = {}
    exec(client_of("viewer").get(path, {"format": "python"}).content, module)
    assert [module["lookup"]("Model A", n=n)["X"] for n in (100, 1000)] == [2, 6]
    for name in exporting.SWEEP_FORMATS:
        assert b"Model A" in client_of("viewer").get(f"/sweeps/{sweep.id}/export/{name}/").content
    for route in path, f"/sweeps/{sweep.id}/export/c/":
        assert client_of("outsider").get(route).status_code == 404
        assert client_of("anonymous").get(route).status_code in (302, 401)


@pytest.mark.parametrize("route", ["/studies/{}/export/{}/", "/api/studies/{}/export?format={}"])
def test_who_may_download(bring, client_of, route):
    study_id = bring(name='"é\r\n;<script>alert(1).csv', device="</script><script>alert(2)")["study"]
    owner, viewer, outsider, anonymous = map(client_of, ("owner", "viewer", "outsider", "anonymous"))
    for name in exporting.STUDY_FORMATS:
        path = route.format(study_id, name)
        statuses = [client.get(path).status_code for client in (owner, outsider, anonymous)]
        assert statuses == [200, 404, 401 if "api" in route else 302]
        response = viewer.get(path)
        assert re.fullmatch(r'attachment; filename="[\w.-]+"', response["Content-Disposition"], re.ASCII)
        assert name != "html" or b"<script>alert" not in response.content


def test_what_cannot_be_exported_says_why(owner, client_of):
    study, client = submit(owner), client_of("owner")
    for name, cause in ("c", "no configuration that ran"), ("cache", "no results yet"), ("cvs", 'mean "csv"'):
        assert cause in client.get(f"/api/studies/{study.id}/export", {"format": name}).json()["detail"]
    assert b"nothing to download" in client.get(f"/studies/{study.id}/export/c/", follow=True).content
    assert client.get(f"/studies/{study.id}/export/html/").status_code == 200


def test_a_large_download_comes_in_pieces(monkeypatch):
    monkeypatch.setattr(downloads, "PIECE_BYTES", 4)
    response = downloads.download(exporting.Export("a.txt", "text/plain", ["abc", "défg"]))

    @async_to_sync
    async def pieces():
        return [piece async for piece in response]

    assert (pieces(), response["Content-Length"]) == ([b"abcd", "éfg".encode()], "8")
