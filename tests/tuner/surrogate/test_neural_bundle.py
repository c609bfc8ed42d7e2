import ast
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.optional import require_module
from tests.tuner.surrogate.neural_cases import CONFIGS, SMALL, context, fleet
from tests.tuner.surrogate.one_thread import one_thread  # noqa: F401
from tests.tuner.surrogate.ranks import run_ranks
from tuner.surrogate.neural import (
    MODEL_FILE,
    REPORT_FILE,
    Model,
    Report,
    covariance_bytes,
    sharded_fit,
    train,
)


def test_a_bundle_is_python_3_10_and_needs_only_numpy_and_torch():
    files = sharded_fit(fleet(10)).files
    own = {path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in files}
    outside = set()
    for source in (source for path, source in files.items() if path.endswith(".py")):
        for node in ast.walk(ast.parse(source, feature_version=(3, 10))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                )
                outside |= {name.split(".")[0] for name in names if name not in own}
    assert outside - sys.stdlib_module_names == {"numpy", "torch"}


@pytest.mark.slow
def test_two_hosts_train_the_model_that_one_process_does(tmp_path):
    require_module("torch")
    data, settings = fleet(60), replace(SMALL, passes=3)
    bundle = sharded_fit(data, settings)
    hosts = [tmp_path / "first", tmp_path / "second"]
    for host in hosts:
        for path, content in bundle.files.items():
            (host / path).parent.mkdir(parents=True, exist_ok=True)
            (host / path).write_bytes(content)

    run_ranks([sys.executable, *bundle.command[1:]], hosts)

    assert not (hosts[1] / MODEL_FILE).exists()
    report = Report.from_bytes((hosts[0] / REPORT_FILE).read_bytes())
    assert report.bytes_per_rank == covariance_bytes(data, settings, 2)
    assert min(report.bytes_per_rank) > 0
    sharded, alone = (
        model.predict(CONFIGS, context("small", 256))
        for model in (Model.from_bytes((hosts[0] / MODEL_FILE).read_bytes()), train(data, settings).model())
    )
    np.testing.assert_allclose(sharded.time_ms, alone.time_ms, rtol=1e-8)
    np.testing.assert_allclose(sharded.high_ms, alone.high_ms, rtol=1e-5)
