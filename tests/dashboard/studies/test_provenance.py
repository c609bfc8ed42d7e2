import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dashboard.studies import lookup
from dashboard.studies.core import provenance, warnings
from dashboard.studies.core.provenance import Revision
from dashboard.studies.models import Study

from .problems import SOURCE, TEXT, bowl, submit, tuned


def post(client, **fields):
    files = {
        "problem": SimpleUploadedFile("toy.toml", TEXT.encode()),
        "files": SimpleUploadedFile("toy.c", SOURCE),
    }
    return client.post("/api/studies", {"budget": 2, "strategy": "grid", **files, **fields})


def test_a_study_records_its_commit_and_the_software_of_the_host_that_ran_it(fleet, client_of):
    host, idle = fleet.join(bowl), fleet.join(bowl, name="idle", builds=False)
    properties = {"nvidia_driver": "580.1", "c_uses_glibc": "2.41", "python_uses_torch": "2.13"}
    host.row.devices.update(properties=properties)
    idle.row.devices.update(properties={"nvidia_driver": "550.9"})
    client = client_of("owner")
    sent = {"commit": "ab" * 20, "branch": "tiles", "main_line": False}
    study = post(client, provenance=json.dumps(sent), tags="Nightly,fp16").json()["study"]
    idle.row.__class__.objects.filter(id=idle.row.id).update(draining=True)
    fleet.run()
    found = client.get(f"/api/studies/{study}").json()
    assert found["tags"] == ["nightly", "fp16"]
    software = {"compiler": "cc 1", "driver": "580.1", "libraries": {"glibc": "2.41"}}
    assert found["provenance"].items() >= (sent | software).items()
    assert len(found["provenance"]["source_digest"]) == 64


@pytest.mark.parametrize(
    "sent", ["{", '{"commit": "main"}', '{"branch": "a\\nb"}', '{"compiler": "x"}', "[]"]
)
def test_a_bad_provenance_is_refused(client_of, sent):
    response = post(client_of("owner"), provenance=sent)
    assert (response.status_code, Study.objects.count()) == (400, 0)
    assert "the provenance is not valid" in response.json()["detail"]


def test_neither_a_branch_nor_an_old_commit_displaces_the_main_line(fleet, owner):
    fleet.join(bowl)

    def tune(number, sizes=None, **revision):
        source = SOURCE + b"//%d" % number
        return tuned(
            fleet, owner, TEXT, source, budget=2, sizes=sizes or {}, revision=Revision(**revision)
        ).id

    def best(n=100, branch=""):
        return lookup.answer(owner, "toy", "", {"n": n}, branch)["study"]

    early = tune(0, branch="tiles", main_line=False, committed_at=5)
    assert best() == early
    main = tune(1, branch="main", committed_at=20, depth=2)
    tune(2, branch="main", committed_at=20, depth=1)
    branch = tune(3, branch="tiles", main_line=False, committed_at=30)
    tune(4, {"n": 200}, branch="other", main_line=False, committed_at=30)
    assert (best(), best(200), best(branch="tiles"), best(branch="unknown")) == (main, main, branch, main)
    assert tune(5) == best()


def test_uncommitted_changes_answer_only_where_no_commit_was_tuned(fleet, owner):
    fleet.join(bowl)

    def tune(depth, dirty, n=100):
        revision = Revision(f"{depth}" * 40, "main", committed_at=9, depth=depth, dirty=dirty)
        source = SOURCE + b"//%d" % Study.objects.count()
        return tuned(fleet, owner, TEXT, source, budget=1, sizes={"n": n}, revision=revision)

    def best(n=100, branch=""):
        return lookup.answer(owner, "toy", "", {"n": n}, branch)["study"]

    assert tune(1, True).id == best()
    clean, experiment, other_size = tune(1, False), tune(2, True), tune(2, True, 200)
    assert (best(), best(200), best(branch="main")) == (clean.id, other_size.id, experiment.id)
    warned = ["uncommitted" in "".join(warnings.texts(each)) for each in (clean, experiment, other_size)]
    assert warned == [False, True, False]


def test_a_diff_pairs_a_renamed_file_and_leaves_binaries_out(owner, pool):
    old, new = submit(owner), submit(owner, TEXT.replace("n = 100", "n = 200"), SOURCE + b"\n// faster")
    new.files = {"fast.c": new.files["toy.c"]}
    lines = provenance.source_diff(old, new, (pool.id, pool.id))
    assert [line for line in lines if line[0] in "+-"] == [
        *("--- toy.toml", "+++ toy.toml", "-n = 100", "+n = 200"),
        *("--- toy.c", "+++ fast.c", "+// faster"),
    ]
    new.files = {"toy.c": provenance.blobs.store(provenance.blobs.FILES, pool.id, b"\0\1")}
    assert "binary" in provenance.source_diff(old, new, (pool.id, pool.id))[-1]
    assert provenance.source_diff(old, old, (pool.id, pool.id)) == []
