from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from tuner.errors import InputError
from tuner.layouts import (
    PROFILES,
    Choices,
    Layout,
    TrainingRun,
    cost_model,
    estimate,
    layout_space,
    plan,
    preset,
    read_runs,
    read_setups,
)
from tuner.layouts.cost.columns import COLUMNS, job_columns, meaning
from tuner.layouts.cost.memory import stage_memory
from tuner.layouts.cost.model import cases_of

from .jobs import job_of, layout_of

SHAPE = "layers,hidden,heads,ffn,vocab,gpu,gpus,micro_batch,seq", "32,4096,32,14336,128256,H100,8,1,4096"


def table(headings, *rows, shape=SHAPE):
    return "\n".join([f"{shape[0]},{headings}", *(f"{shape[1]},{row}" for row in rows)]).encode()


def share_judged_right(runs, seed):
    order = np.random.default_rng(seed).permutation(len(runs))
    seen, rest = ([runs[at] for at in part] for part in np.split(order, [30]))
    found = estimate(cost_model("default", seen), [run.job for run in rest], [run.layout for run in rest])
    return fmean(each.fits == (run.status == "ok") for run, each in zip(rest, found, strict=True))


@pytest.mark.parametrize("factors", [[4 / 3], [2 / 3], [2 / 3, 4 / 3]], ids=["hungrier", "leaner", "mixed"])
def test_thirty_outcomes_judge_the_rest_of_an_unseen_framework(factors):
    profile, jobs = PROFILES["default"], [job_of(nodes=2, seq=8192), job_of("llama2-13b", 2, gpu="A100")]
    runs = [TrainingRun(job, each, "ok") for job in jobs for each in layout_space(job, profile).layouts][::3]
    cases, shares = cases_of(runs), []
    stages = [
        list(stage_memory(cases, each, profile, profile.constants).values())
        for each in cases.telling_stages()
    ]
    for seed in range(10):
        needed = (np.random.default_rng(seed).choice(factors, 7) @ np.array(stages)).max(axis=0)
        outcomes = [
            replace(run, status="ok" if gib < 76 else "oom") for run, gib in zip(runs, needed, strict=True)
        ]
        shares.append(share_judged_right(outcomes, seed))
    assert fmean(shares) >= 0.96


def test_thirty_outcomes_judge_the_rest_of_nanotrons_runs(shared_data):
    runs = read_runs((shared_data / "training-runs" / "nanotron_h100.csv").read_bytes(), "nanotron")
    runs = [
        TrainingRun(run.job, run.layout, run.status)
        for run in runs
        if run.status != "error" and "469B" not in run.job.model.name
    ]
    assert fmean(share_judged_right(runs, seed) for seed in range(10)) >= 0.96


def test_what_ran_is_known_to_fit_and_keeps_its_measured_speed():
    job = job_of()
    doubtful = layout_of(job, zero_stage=1)
    assert estimate(cost_model(), job, [doubtful])[0].fit_chance < 0.5
    text = table("kv_heads,zero,grad_accum,tokens_per_sec_per_gpu", "8,1,8,19000", "8,3,8,9000", "8,2,8,9500")
    model = cost_model("default", read_runs(text, "runs.csv"))

    found, parts = plan(job, model).best[0]

    assert (found.layout, found.fit_chance, found.ran) == (doubtful, 1, True)
    assert found.tokens_per_s_per_gpu.value == pytest.approx(19000)
    assert sum(parts.seconds.values()) == pytest.approx(8 * 4096 / 19000)
    leaner, hungrier = estimate(model, job, [doubtful._replace(recompute="full"), layout_of(job)])
    assert (leaner.fit_chance, leaner.ran, hungrier.fits) == (1, False, False)
    assert estimate(model, job_of(gpu="A100 40GB"), [doubtful])[0].fit_chance < 0.5


def test_a_layout_that_ran_is_ranked_though_it_is_no_usual_choice():
    job = job_of()
    unusual = layout_of(job, tp=2, zero_stage=1, sequence_parallel=False)
    model = cost_model("default", [TrainingRun(job, unusual, "ok", 9000)])
    assert unusual not in plan(job, cost_model(), limit=0).space.layouts
    assert plan(job, model, limit=0).space.layouts.count(unusual) == 1
    assert unusual not in plan(job, model, Choices(tp=[4]), limit=0).space.layouts


def test_running_out_of_memory_settles_nothing_for_other_expert_degrees():
    job = job_of("qwen3-30b-a3b", nodes=4, gpu="B200")
    model = cost_model("megatron", [TrainingRun(job, layout_of(job, zero_stage=1), "oom")])
    assert estimate(model, job, [layout_of(job, zero_stage=1, ep=8)])[0].fits


@pytest.mark.parametrize(
    ("column", "headings"),
    [
        ("tp", "tp_degree,tensor_parallel,TP size,mp_degree,tensor-model-parallel-size"),
        ("pp", "pp_degree,pipeline_parallel,pipeline_model_parallel_size"),
        ("dp", "DP,data_parallel,dp_size"),
        ("ep", "expert_parallel,expert_model_parallel_size,EP size"),
        ("etp", "expert_tensor_parallel_size"),
        ("kv_heads", "kv_head,num_key_value_heads,num_query_groups"),
        ("zero_stage", "zero,ZeRO stage,sharding_stage"),
        ("micro_batch", "mbs,micro_batch_size,per_device_train_batch_size"),
        ("grad_accum", "gradient_accumulation_steps,num_microbatches"),
        ("recompute", "activation_checkpointing,use_recompute"),
        ("tokens_per_s_per_gpu", "tokens_per_sec_per_gpu,Tokens/s/GPU,tok/sec/gpu,TGS"),
        ("tokens_per_s", "tokens_per_second,tokens/s"),
        ("step_time_s", "step_time,Step time (s),sec_per_step"),
        ("step_time_ms", "elapsed time per iteration (ms)"),
        ("peak_reserved_gib", "peak_memory_gb,Peak memory (GiB),max_memory_reserved,peak_gib"),
        ("peak_reserved_mib", "peak_memory_mb,max_mem_usage"),
        ("peak_alloc_gib", "max_memory_allocated_gb,peak_allocated_gib"),
        ("gpu_mem_gb", "gpu_memory_gb"),
        (None, "run_id,mfu_pct,params,oom_in_log,allgather_gbps,pred_reserved_gib,seconds,value,batch_size,"),
    ],
)
def test_usual_synonyms(column, headings):
    assert {meaning(each) for each in headings.split(",")} == {column}


def test_a_table_with_synonyms_reads_as_a_clean_one_and_the_rest_is_named():
    assert all(meaning(column) == column for column in COLUMNS)
    clean = table(
        "tp,zero_stage,tokens_per_s_per_gpu,peak_reserved_gib,status", "2,1,9000,61.5,", "1,0,,,oom"
    )
    other = table(
        "tensor_parallel,zero,tokens/s,peak_memory_mb,kv_haeds", "2,ZeRO-1,72000,62976,", "1,0,OOM,,"
    )
    setups = read_setups(other, "runs.csv")
    assert setups.runs() == read_runs(clean, "runs.csv")
    assert '"zero" as zero_stage' in setups.notes[0]
    assert setups.notes[1] == 'runs.csv: columns not used: "kv_haeds" (did you mean kv_heads?).'
    assert read_setups(clean, "runs.csv").notes == []


@pytest.mark.parametrize(
    ("headings", "row", "message"),
    [
        ("tp_degree,status", "two,ok", 'column "tp_degree": "two" is not a number'),
        ("speed", "9000", 'no row has a status.*columns not used: "speed"'),
        ("ep,status", "2,ok", "the model has no experts"),
        ("experts,top_k,ep,status", "6,2,4,ok", "4 does not divide the 6 experts"),
        ("experts,top_k,ep,status", "16,2,16,ok", "does not divide dp x tp x cp"),
        ("precision,status", "nvfp4,ok", 'line 2: the "H100" cannot compute in nvfp4'),
    ],
)
def test_refused_runs(headings, row, message):
    with pytest.raises(InputError, match=message):
        read_runs(table(headings, row), "runs.csv")


def test_what_a_table_leaves_out_is_as_in_the_plan():
    job = job_of("mixtral-8x7b", nodes=2, precision="fp8")
    setups = read_setups(b"ep,mbs,zero,outcome\n8,2,1,out_of_memory", "history.csv", job)
    assert setups.runs() == [TrainingRun(job, layout_of(job, ep=8, micro_batch=2, zero_stage=1), "oom")]
    assert "taken to be of this job" in setups.notes[1]
    assert read_runs(table("status", "ok"), "own.csv", job)[0].job.precision == "bf16"
    with pytest.raises(InputError, match='the header has no column "layers"'):
        read_setups(b"ep,mbs\n8,2", "history.csv")


def test_outcomes_in_peoples_words():
    runs = read_runs(table("status,step_time", "Succeeded,", "CUDA OOM,", ",CUDA out of memory"), "runs.csv")
    assert [run.status for run in runs] == ["ok", "oom", "oom"]


def test_a_row_may_name_a_preset():
    assert read_setups(b"model,gpu,mbs,seq\nLlama-3.1-8B,H100,1,8", "r.csv").jobs[0].model == preset(
        "llama3-8b"
    )
    with pytest.raises(InputError, match='"ours" is no preset'):
        read_setups(b"model,gpu,mbs,seq\nours,H100,1,8", "r.csv")


def test_paddles_dp_leaves_out_the_ranks_that_shard():
    text = table("dp_degree,sharding_degree,sharding_stage,mp_degree", "2,2,2,2", "8,1,1,1")
    assert read_setups(text, "history.csv").layouts == [
        Layout(dp=4, tp=2, zero_stage=2, shard=2, sequence_parallel=True),
        Layout(dp=8),
    ]


def test_a_job_written_as_columns_costs_the_same_when_read_back():
    job = job_of("deepseek-v3", nodes=8, precision="fp8", lora_rank=4, imbalance=1.25)
    layout = layout_of(job, ep=64)
    cells = job_columns(job) | {"dp": 64, "ep": 64, "micro_batch": 1}
    setups = read_setups(f"{','.join(cells)}\n{','.join(map(str, cells.values()))}".encode(), "history.csv")
    assert setups.notes == []
    assert estimate(cost_model(), setups.jobs, setups.layouts) == estimate(cost_model(), job, [layout])
