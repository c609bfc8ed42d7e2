import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

MANAGE = Path(__file__).resolve().parents[3] / "manage.py"
SETUP = "model,layers,hidden,ffn,heads,vocab,gpu,gpus,tp,zero_stage,micro_batch,grad_accum,seq"
ROWS = [
    "=small,16,2048,8192,32,32000,H100,8,2,1,2,8,4096",
    "large,80,8192,28672,64,32000,H100,8,1,0,1,8,4096",
]


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        environment = os.environ | {
            "RIDGETUNE_DATA": str(tmp_path / "data"),
            "DJANGO_SETTINGS_MODULE": "dashboard.settings",
        }
        return subprocess.run(
            [sys.executable, MANAGE, *arguments],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=environment,
        )

    return run


def test_plan(run):
    document = json.loads(
        run("plan", "llama3-8b", "--gpu", "H100", "--nodes", "2", "--gpus-per-node", "8", "--json").stdout
    )
    assert {row["dp"] * row["tp"] * row["pp"] * row["cp"] for row in document["layouts"]} == {16}
    assert document["cluster"]["origins"]["link_gbs"] == "datasheet"
    text = run("plan", "llama3-8b", "--gpu", "H100", "--tp", "2", "3", "--dropped").stdout
    assert "--tensor-model-parallel-size 2" in text and "tp=3: tp does not divide the 8 GPUs" in text


def test_plan_says_how_many_gpus_it_would_take_and_for_how_long(run):
    text = run("plan", "llama3-70b", "--gpu", "H100", "--scaling", "--tokens", "1T", "--price", "2").stdout
    assert "The fewest GPUs that it fits on: 16 (--nodes 2 " in text
    assert re.search(r"\n1 +nothing fits\n2 +dp.*\n4 +dp", text) and "GPU-hours  cost" in text


def test_launch_files_bring_the_planned_config_where_none_can_be_written(run, tmp_path):
    config = {"model_type": "gemma2", "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512}
    config |= {"num_attention_heads": 4, "vocab_size": 1024}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-16")
    run("plan", "config.json", "--gpu", "H100", "--flags", "deepspeed", "--write", "out")
    assert json.loads((tmp_path / "out/ridgetune-model/config.json").read_text()) == config
    assert "own config.json" not in (tmp_path / "out/launch.sh").read_text()


def test_predict_reads_synonyms_and_names_the_other_columns(run, tmp_path):
    (tmp_path / "runs.csv").write_text(f"{SETUP.replace(',tp,', ',tp_degree,')},kv_haeds\n{ROWS[0]},8")
    done = run("predict", "runs.csv")
    assert done.stdout.startswith("model,layers,hidden,ffn,heads,vocab,gpu,gpus,tp_degree,")
    assert '"tp_degree" as tp' in done.stderr and '"kv_haeds" (did you mean kv_heads?)' in done.stderr


def test_predict_keeps_the_rows_and_never_reads_their_outcomes(run, tmp_path):
    (tmp_path / "plain.csv").write_text("\n".join([SETUP, *ROWS]))
    outcomes = ",status,step_time_s,tokens_per_s_per_gpu,peak_alloc_gib,peak_reserved_gib"
    (tmp_path / "told.csv").write_text(
        "\n".join([SETUP + outcomes, ROWS[0] + ",oom,?,?,?,?", ROWS[1] + ",ok,1,1,1,1"])
    )
    plain, told = (
        list(csv.DictReader(run("predict", name).stdout.splitlines())) for name in ("plain.csv", "told.csv")
    )
    assert [(row["model"], row["pred_fits"]) for row in plain] == [("=small", "1"), ("large", "0")]
    assert all(ours.items() <= theirs.items() for ours, theirs in zip(plain, told, strict=True))

    slower = float(plain[0]["pred_tokens_per_s_per_gpu"]) / 2
    (tmp_path / "measured.csv").write_text(
        "\n".join([SETUP + ",tokens_per_s_per_gpu", *[f"{ROWS[0]},{slower}"] * 5])
    )
    calibrated = json.loads(run("predict", "plain.csv", "--calibrate", "measured.csv", "--json").stdout)
    assert calibrated["rows"][0]["pred_tokens_per_s_per_gpu"] == pytest.approx(slower, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "mixtrel-8x7b", "--gpu", "H100"), 'did you mean "mixtral-8x7b"'),
        (("plan", "meta-llama/Llama-3.1-8B", "--gpu", "H100"), "give its config.json"),
        (
            ("plan", "llama3-1b", "--gpu", "T4", "--dram-gbs", "300"),
            "give its --memory-gib, --matmul-tflops, or",
        ),
        (("predict", "absent.csv"), "absent.csv: No such file"),
    ],
)
def test_bad_input_exits_2(run, arguments, message):
    done = run(*arguments)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
