import html
import json
import re

import msgspec
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents.protocol.results import Roofs
from dashboard.accounts.models import User
from dashboard.fleet.models import Device, Queue
from dashboard.layouts.planner import questions
from dashboard.layouts.studies import serializers
from dashboard.layouts.studies.submission import from_upload
from dashboard.links.models import LinkProbe
from tests.tuner.layouts.test_hardware import output
from tuner.layouts import Layout
from tuner.layouts.study.reader import Overrides

from .cluster import CUDA_OOM, MODEL, STUDY, printing, submit

CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}
SMALL = {"preset": "llama3-1b", "gpu": "H100", "seq": 2048, "global_batch": 64}
SLOW_RUNS = (
    "layers,hidden,ffn,heads,kv_heads,vocab,gpu,gpus,seq,micro_batch,tokens_per_s_per_gpu\n"
    + "".join(f"16,2048,8192,32,8,128256,H100,8,2048,{size},5000\n" for size in (1, 2, 4))
)


@pytest.fixture
def viewer(client_of):
    return client_of("viewer")


def ask(client, path="/api/plan", **fields):
    return client.post(path, SMALL | fields, content_type="application/json")


def words_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.content.decode())).split())


def test_only_an_edit_that_can_change_the_ranking_plans_again(viewer):
    user = User.objects.first()

    def planned(**fields):
        return questions.answer(user, questions.Question(**SMALL | {"nodes": 2, "tp": [2]} | fields))

    first, priced = planned(), planned(tokens="1T", price=2)
    assert priced.plan is first.plan and priced.budget.price == 2
    for edit in (
        {"tp": [4]},
        {"top": 3},
        {"seq": 1024},
        {"framework": "megatron"},
        {"runs": {"text": SLOW_RUNS}},
        {"network_gbs": first.plan.job.cluster.network_gbs},  # The same figure, but given.
    ):
        assert planned().plan is not planned(**edit).plan


def test_lora_is_first_offered_under_a_framework_that_has_it(viewer):
    words = words_of(viewer.get("/planner/", {"model": "llama3-1b", "lora_rank": 8, "tp": 1, "pp": 1}))
    assert "Launch files torchtitan" in words and "torchrun {torchtitan_recipe}" in words


@pytest.mark.parametrize(
    ("fields", "note", "said"),
    [
        ({"gpu": "V100"}, "no bf16", True),
        ({"gpu": "V100", "precision": "fp16"}, "no bf16", False),
        ({"gpu": "A100"}, "no bf16", False),
        ({"imbalance": 2}, "imbalance changes nothing", True),
        ({"imbalance": 2, "preset": "mixtral-8x7b"}, "imbalance changes nothing", False),
    ],
)
def test_a_setting_that_cannot_hold_is_named(viewer, fields, note, said):
    assert (note in str(ask(viewer, tp=[1], top=1, **fields).json()["assumptions"])) == said


def test_an_edit_gets_the_answer_alone_and_an_address_that_gives_the_same(viewer):
    form = {
        "model": "llama3-1b",
        "gpu": "H100",
        "nodes": "1",
        "seq": "2048",
        "global_batch": "64",
        "tp": "2, 4",
        "pp": "",
    }

    answer = viewer.get("/planner/", form, headers={"HX-Request": "true"})

    address = answer.headers["HX-Replace-Url"]
    assert address == "/planner/?model=llama3-1b&seq=2048&global_batch=64&tp=2%2C+4"
    assert b"<form" not in answer.content
    assert words_of(answer) in words_of(viewer.get(address))
    first = ask(viewer, tp=[2, 4]).json()["layouts"][0]
    assert f"{first['tokens_per_s_per_gpu']:,.0f}" in words_of(answer)
    assert first["settings"]["megatron"]["text"] in words_of(answer)


def test_memory_bars_are_drawn_to_the_cards_limit(viewer):
    for model, fits in ("llama3-8b", True), ("llama3-405b", False):
        response = viewer.get("/planner/", {"model": model})

        bar = response.context["rows"][0]["memory"]
        reach = bar.segments[-1].start + bar.segments[-1].width
        row = response.context["rows"][0]
        assert reach / bar.limit == pytest.approx(
            row["estimate"].reserved_gib.value / row["parts"].usable_gib
        )
        assert max(reach, bar.limit) <= 100
        assert (reach < bar.limit) == fits == ("Nothing is predicted to fit" not in words_of(response))


def test_every_dropped_choice_can_be_read(viewer):
    question = {"model": "llama3-1b", "seq": 2048, "global_batch": 64, "pp": "1 3"}
    expected = ask(viewer, "/api/plan?dropped=true", pp=[1, 3]).json()["dropped"]

    listed = 0
    for reason, count in viewer.get("/planner/", question).context["reasons"].items():
        for page in range(-(-count // 50)):
            listed += len(
                viewer.get("/planner/", question | {"reason": reason, "page": page + 1}).context["dropped"]
            )

    assert listed == len(expected) > 20


def test_a_layout_that_is_too_large_has_its_gib_and_opens_like_the_others(viewer):
    question = {"seq": 4096, "global_batch": 64, "reason": "it is predicted not to fit in memory"}
    listed = viewer.get("/planner/", question)
    key, name, gib = listed.context["too_large"][4]
    assert f"{gib:.3g} GiB {name}" in words_of(listed)

    chosen = viewer.get("/planner/", question | {"layout": key}).context["chosen"]

    assert (chosen["name"], chosen["memory"].total) == (name, pytest.approx(gib))
    in_json = ask(viewer, "/api/plan?dropped=true", preset="llama3-8b", seq=4096).json()["dropped"]
    assert {"reserved_gib": gib}.items() <= next(
        each for each in in_json if "reserved_gib" in each and str(Layout.from_json(each["choices"])) == name
    ).items()


def test_time_cost_and_other_sizes_agree_between_the_page_and_the_api(viewer):
    document = ask(viewer, tokens=1e11, price=2, fewest_gpus=True, scaling=True).json()
    first, question = document["layouts"][0], "model=llama3-1b&seq=2048&global_batch=64&tokens=100B&price=2"

    assert first["gpu_hours"] == pytest.approx(1e11 / first["tokens_per_s_per_gpu"] / 3600)
    assert (first["days"] * 24 * 8, first["cost"] / 2) == pytest.approx([first["gpu_hours"]] * 2)
    assert f"GPU-hours {first['gpu_hours']:,.0f}" in words_of(viewer.get(f"/planner/?{question}"))
    sizes = viewer.get(f"/planner/sizes/?{question}")
    assert document["fewest_gpus"]["gpus"] == 1 and "fits on: 1 ," in words_of(sizes)
    speed, efficiency = sizes.context["chart"]["data"]
    assert speed["x"] == [1, 2, 4, 8]
    assert speed["y"] == [each["tokens_per_s"] for each in document["scaling"]]
    assert efficiency["y"] == [each["efficiency"] for each in document["scaling"]]
    followed = viewer.get(sizes.context["rows"][1]["address"]).context["chosen"]
    assert followed["estimate"] == sizes.context["rows"][1]["sized"].found


def test_a_mixture_on_a_rack_with_measured_bandwidths(viewer):
    log = SimpleUploadedFile("nccl.log", output(4, 4, 812.5).encode())
    form = {"model": "qwen3-30b-a3b", "gpu": "GB200", "nodes": 4, "ep": "16", "precision": "mxfp8"}

    response = viewer.get(viewer.post("/planner/upload/", form | {"nccl_upload": log}).url)

    assert "(30.5B, 3.35B active) on 16 × GB200" in (page := words_of(response))
    assert "All-reduce in a rack 812 GB/s measured" in page and "Expert traffic" in page
    assert "link_gbs = 812.5" in response.context["study_draft"]
    document = ask(viewer, preset="qwen3-30b-a3b", gpu="GB200", nodes=4, ep=[16]).json()
    assert (document["layouts"][0]["ep"], document["cluster"]["gpus_per_node"]) == (16, 4)
    assert document["model"]["active_parameters"] == pytest.approx(3.35e9, rel=0.01)


def test_the_sample_table_calibrates(viewer):
    document = ask(viewer, runs={"text": viewer.get("/planner/runs.csv").text}).json()

    assert document["calibration_runs"] == 3
    assert not [each for each in document["assumptions"] if "not used" in each]


def test_a_studys_own_history_calibrates_a_plan(cluster, owner, pool, viewer):
    cluster.join()
    study = submit(owner, pool)
    for answer in printing(CUDA_OOM, 1), printing("ms/step: 250"), printing("ms/step: 200"):
        cluster.step(lambda layout, answer=answer: answer)
    cluster.start()
    study.refresh_from_db()
    history = serializers.history_csv(study)

    document = ask(viewer, runs={"name": "history.csv", "text": history}, top=200).json()

    measured = [row for row in document["layouts"] if row["speed_origin"] == "measured"]
    assert Layout.from_json(measured[0]) == study.best.layout and measured[0]["fit_chance"] == 1
    assert measured[0]["tokens_per_s_per_gpu"] / measured[1]["tokens_per_s_per_gpu"] == pytest.approx(1.25)
    assert "2 worked (2 with a speed, 0 with a memory peak) and 1 ran out" in document["assumptions"][-1]


def test_files_are_kept_so_that_a_colleague_can_open_the_link(viewer, client_of):
    config = SimpleUploadedFile("<b>.json", json.dumps(CONFIG).encode("utf-16"))
    runs = SimpleUploadedFile("runs.csv", SLOW_RUNS.encode())

    address = viewer.post("/planner/upload/", {"nodes": 2, "model_upload": config, "runs_upload": runs}).url

    response = client_of("colleague").get(address)
    job = response.context["job"]
    assert (job.model.hidden, job.cluster.gpus) == (2048, 16)
    assert "calibrated on 3 runs" in words_of(response)
    assert b"<b>.json" not in response.content


@pytest.mark.parametrize(
    "query",
    [
        "nodes=2&tp=2,4&link_gbs=100",
        "model=custom&layers=8&sequence_parallel=01",
        "model=qwen3-30b-a3b&framework=torchtitan&pp=1",
        "framework=deepspeed",
        "framework=paddlenlp&pp=2",
    ],
)
def test_the_drafted_study_searches_the_plans_layouts(viewer, query):
    context = viewer.get(f"/planner/?{query}").context

    setup = from_upload({"layouts.toml": context["study_draft"].encode()}, "", Overrides()).setup

    assert setup.space.layouts == context["plan"].space.layouts
    assert setup.job.model.parameters == context["job"].model.parameters


def test_a_study_calibrates_on_a_table_that_names_no_model():
    files = {
        "layouts.toml": f'calibrate = "runs.csv"\n{STUDY}'.encode(),
        "runs.csv": b"tp,mbs,status\n2,8,oom",
    }

    setup = from_upload(files | {"train.py": b"#"}, "", Overrides()).setup

    assert [(run.job, run.status) for run in setup.calibration_runs] == [(setup.job, "oom")]


def test_measured_runs_move_the_prediction(viewer):
    before, after = (
        ask(viewer, **more).json()["layouts"][0]["tokens_per_s_per_gpu"]
        for more in ({}, {"runs": {"text": SLOW_RUNS}})
    )

    assert after < 10_000 < before / 3


def test_a_pools_measurements_replace_the_datasheet_for_its_members_only(
    cluster, pool, owner, viewer, client_of
):
    cluster.join()
    queue = Queue.objects.create(pool=pool, name="probes")
    Device.objects.update(properties={"memory_bytes": 79 * 2**30})
    roofs = Roofs(1, {"tensor_float16": 600_000.0}, {"dram": 2900.0})
    Device.objects.first().calibrations.create(
        queue=queue, model=MODEL, state="measured", roofs=[msgspec.to_builtins(roofs)]
    )
    probe = {"state": "measured", "model": MODEL, "devices": 2, "hosts": ["a"]}
    LinkProbe.objects.create(
        pool=pool, owner=owner, queue=queue, curves={"all_reduce": [[1e9, 0.005]]}, **probe
    )

    found = ask(viewer, pool="team", nodes=2, network_gbs=90).json()["cluster"]

    assert {name: (found[name], origin) for name, origin in found["origins"].items()} == {
        "memory_gib": (79, "measured"),
        "matmul_tflops": (480, "measured"),
        "dram_gbs": (2900, "measured"),
        "link_gbs": (200, "measured"),
        "network_gbs": (90, "given"),
    }
    address = f"/planner/?gpu={pool.id}:{MODEL}&nodes=2"
    assert "480 TFLOP/s measured" in (page := words_of(viewer.get(address)))
    assert "320 GB/s datasheet" in page
    outsider = client_of("outsider")
    assert "HBM3" not in words_of(outsider.get(address))
    assert "cannot see a pool" in ask(outsider, pool="team").json()["detail"]
    assert "no models of GPU that match" in ask(viewer, pool="team", gpu="B200").json()["detail"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("nodes=0", "Nodes: Ensure this value is greater"),
        ("tp=two", "Tensor (tp): List up to 64 whole numbers"),
        ("tp=0", "tp must be a whole number from 1"),
        ("tp=%C2%B2", "List up to 64 whole numbers"),
        ("tp=3", "No layout is legal"),
        ("recompute=ful", 'did you mean "full"?'),
        ("model=custom&heads=5", "5 heads do not divide the hidden size"),
        ("model=file&model_file=gone", "Model: What this link names is unknown"),
        ("runs=%00", "Calibrated on: What this link names is unknown"),
        ("gpu=other", "give its memory_gib, matmul_tflops, dram_gbs"),
        ("memory_gib=-1", "memory_gib must be above 0"),
        ("link_gbs=inf", "Enter a number"),
        ("tokens=lots", "Tokens to train on: expected a number of tokens such as 300B"),
        ("imbalance=0.5", "the imbalance must be from 1"),
        ("model=custom&experts=8", "top_k must be from 1 to the 8 experts"),
        ("layout=over-999999", "legal layouts fit"),
        ("layout=99&page=x&reason=y", "legal layouts fit"),
    ],
)
def test_the_page_names_what_is_wrong(viewer, query, words):
    assert words in words_of(viewer.get(f"/planner/?{query}"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"preset": None}, "exactly one of"),
        ({"node": 2}, "node: Extra inputs"),
        ({"gpu": "A100", "precision": "fp8"}, "cannot compute in fp8"),
        ({"price": 2}, "a price needs the number of tokens"),
        ({"nccl_tests": {"name": "mine.log", "text": "nothing"}}, "mine.log"),
        ({"precision": "int4"}, "unknown precision"),
        (
            {"preset": None, "file": {"text": json.dumps(CONFIG | {"num_local_experts": 8})}},
            "num_experts_per_tok",
        ),
        ({"runs": {"name": "mine.csv", "text": "a,b\n1,2"}}, "mine.csv"),
    ],
)
def test_the_api_names_what_is_wrong(viewer, fields, words):
    response = ask(viewer, **fields)

    assert response.status_code == 400
    assert words in response.json()["detail"]


def test_a_file_past_the_limit_is_refused(viewer):
    upload = SimpleUploadedFile("big.json", b" " * (2**20 + 1))

    response = viewer.post("/planner/upload/", {"model_upload": upload}, follow=True)

    assert "big.json: the page takes files of up to 1 MiB" in words_of(response)
