import gzip
import os
import tracemalloc

import numpy as np
import pytest

from tests.tuner.problem.samples import MATMUL, changed, read, refusal
from tuner.errors import InputError
from tuner.problem import load_problem, parse_problem, prepare_files, read_space
from tuner.problem.reader import checked_space

RECORDING = b"tile,unroll,time_ms\n8,1,\n16,1,2.5\n32,1,2.0\n32,2,1.5\n"
REPLAY = 'backend = "replay"\nsource = "runs.csv"\n'


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def test_headers_and_modules_are_followed_and_nothing_else_is_taken(tmp_path):
    text = changed(changed(MATMUL, '"-O3"', '"-Iinclude"'), "rtol = 1e-4", 'reference = "check.py:f"')
    needed = {
        "matmul.c": '#include "lib/a.h"\n# include <c.h>\n#include <math.h>\n/*\n#include "old.h"\n*/\n',
        "lib/a.h": '#include "b.h"\n',
        "lib/b.h": '#include "a.h"\n#include "absent.h"\n',
        "include/c.h": "",
        "check.py": "import numpy as np, helper\n",
        "helper.py": "",
    }
    path = write(tmp_path, {"p.toml": text, **needed, "old.h": "", "notes.txt": ""})
    assert load_problem(path).files == {name: content.encode() for name, content in needed.items()}


def test_folders_and_patterns_from_a_project_root(tmp_path):
    text = 'root = "../.."\nfiles = ["mylib", "include/**/*.h"]\n' + changed(
        MATMUL, "matmul.c", "src/matmul.c"
    )
    needed = dict.fromkeys(
        ["mylib/a.bin", "mylib/deep/b.txt", "include/a.h", "include/x/y/b.h", "util.h"], ""
    )
    needed["src/matmul.c"] = '#include "../util.h"'
    others = dict.fromkeys(["mylib/.git/config", "mylib/__pycache__/a.pyc", "include/a.c"], "")
    files = load_problem(write(tmp_path / "a", {"tuning/gemm/p.toml": text, **needed, **others}))
    assert files.files.keys() == needed.keys()
    assert prepare_files("p.toml", text.encode(), files.files) == files
    assert load_problem(write(tmp_path / "b", {files.path: text, **files.files})) == files


def test_packages_are_followed_by_import(tmp_path):
    text = MATMUL.replace("rtol = 1e-4", 'reference = "check.py:f"')
    needed = {
        "matmul.c": "",
        "check.py": "import pkg.ops.gemm as g\nfrom space import (\n    part,  # a module\n    name,\n)",
        "pkg/__init__.py": "from . import util",
        "pkg/util.py": "def f():\n    from .late import x",
        "pkg/late.py": "",
        "pkg/ops/__init__.py": "",
        "pkg/ops/gemm.py": "from ..common import *",
        "pkg/common.py": "",
        "src/space/part.py": "",
    }
    path = write(tmp_path, {"p.toml": text, **needed, "pkg/unused.py": "", "src/space/other.py": ""})
    assert load_problem(path).files.keys() == needed.keys()


def test_a_large_array_is_mapped_and_not_read(tmp_path):
    text = changed(changed(MATMUL, 'role = "out"', 'role = "inout"\nfill = "c.npy"'), "n = 512", "n = 16384")
    path = write(tmp_path, {"p.toml": text, "matmul.c": ""})
    np.lib.format.open_memmap(tmp_path / "c.npy", "w+", np.float32, (16384, 16384))  # 1 GiB, and sparse.
    tracemalloc.start()
    try:
        assert parse_problem(load_problem(path)).footprint_bytes == 2**30
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    os.truncate(tmp_path / "c.npy", 2**32 + 1)
    with pytest.raises(InputError, match="npy: the file is larger than 4 GiB"):
        load_problem(path)


def test_a_space_is_refused_where_tuning_would_be(tmp_path):
    path = write(tmp_path, {"p.toml": changed(MATMUL, '"float32"', '"struct"'), "matmul.c": ""})
    with pytest.raises(InputError, match=r"p\.toml, line 21: arguments\[1\]\.fields: missing"):
        checked_space(path, {})
    t1 = '{"ConfigurationSpace": {"TuningParameters": [{"Name": "a", "Values": [1, 2]}]}}'
    space, obstacle = checked_space(write(tmp_path, {"t1.json": t1}), {})
    assert space.count() == 2 and "KernelSpecification: missing" in obstacle


def test_a_problem_file_alone_is_counted_but_a_misspelt_source_is_refused(tmp_path):
    space, obstacle = checked_space(path := write(tmp_path, {"p.toml": MATMUL}), {})
    assert space.count() > 1 and '"matmul.c" is missing' in obstacle
    (tmp_path / "other.c").touch()
    with pytest.raises(InputError, match="is missing"):
        checked_space(path, {})


def test_a_source_becomes_utf8_and_other_files_are_untouched():
    upload = {"matmul.c": "// é\r\n".encode("utf-16"), "table.bin": b"\xff\r\n"}
    files = prepare_files("p.toml", f'files = ["table.bin"]\n{MATMUL}'.encode(), upload).files
    assert files == {"matmul.c": "// é\n".encode(), "table.bin": b"\xff\r\n"}


@pytest.mark.parametrize("source", ["src/matmul.c", "src\\\\matmul.c"])
def test_an_upload_needs_no_folders(source):
    assert read(changed(MATMUL, "matmul.c", source)).files == ("src/matmul.c",)


def test_an_ambiguous_upload_is_refused():
    message = refusal(changed(MATMUL, "matmul.c", "k.c"), {"a/k.c": b"", "b/k.c": b""})
    assert '"k.c" could be "a/k.c" or "b/k.c"' in message


def test_nothing_outside_the_folder_is_taken(tmp_path):
    path = write(tmp_path, {"work/p.toml": MATMUL, "private.h": ""})
    (path.parent / "matmul.c").symlink_to(tmp_path / "private.h")
    with pytest.raises(InputError, match="links to a file outside"):
        load_problem(path)
    message = refusal(MATMUL, {"matmul.c": b'\n#include "../private.h"\n'})
    assert message.startswith('matmul.c, line 2: "../private.h" is outside')


def test_too_many_files_are_refused():
    headers = {f"{number}.h": b"" for number in range(1_001)}
    source = "".join(f'#include "{name}"\n' for name in headers).encode()
    assert "more than 1,000 files" in refusal(MATMUL, {**headers, "matmul.c": source})


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml: No such file"):
        load_problem(tmp_path / "absent.toml")
    with pytest.raises(InputError, match="this is not a file"):
        load_problem(tmp_path)


def test_a_recording_is_a_replay_problem(tmp_path):
    problem = parse_problem(load_problem(write(tmp_path, {"conv__A100.csv.gz": gzip.compress(RECORDING)})))
    assert (problem.name, problem.backend, problem.source) == ("conv", "replay", "conv__A100.csv.gz")
    assert problem.space.count() == 4
    assert problem.baseline == {"tile": 16, "unroll": 1}


def test_a_replay_problem_may_choose_its_baseline():
    files = {"runs.csv": RECORDING}
    assert read(REPLAY + "[baseline]\nunroll = 2", files).baseline == {"tile": 32, "unroll": 2}
    assert "no successful row with {'tile': 8}" in refusal(REPLAY + "[baseline]\ntile = 8", files)
    assert "every row of the recording failed" in refusal(REPLAY, {"runs.csv": b"tile,time_ms\n8,\n"})


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"no-source-beside-it.toml": MATMUL}, 10),
        ({"p.toml": REPLAY, "runs.csv": RECORDING}, 4),
        ({"runs.txt": RECORDING}, 4),
        ({"t1": '{"ConfigurationSpace": {"TuningParameters": [{"Name": "a", "Values": [1, 2]}]}}'}, 2),
    ],
)
def test_a_space_is_read_from_any_kind_of_file(tmp_path, files, count):
    assert read_space(write(tmp_path, files)).count() == count


def test_a_broken_json_file_is_not_taken_for_toml(tmp_path):
    with pytest.raises(InputError, match=r"t1\.json, line 1: not valid JSON"):
        read_space(write(tmp_path, {"t1.json": "// exported\n{}"}))
