"""The terminal, the form and the API refuse the same things in the same words."""

import html

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from dashboard.studies.models import Study

from .problems import SOURCE, TEXT

FAULTS = {
    "misspelt key": (("entry =", "entyr ="), '"entyr"'),
    "missing source": (('"toy.c"', '"absent.c"'), '"absent.c"'),
    "unknown type": (("float32", "float33"), '"float33"'),
    "unknown name": (('["n"]', '["rows"]'), '"rows"'),
    "forbidden expression": (("1000000 * n", "__import__('os')"), "__import__"),
    "huge expression": (("1000000 * n", "9**9**9**9"), "9**9**9**9"),
    "nothing left": (("flops =", 'constraints = ["X > 100"]\nflops ='), "X > 100"),
    "markup": (("float32", "<b>x</b>"), '"<b>x</b>"'),
}


def uploads(text=TEXT):
    return SimpleUploadedFile("toy.toml", text.encode()), SimpleUploadedFile("toy.c", SOURCE)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_problem_is_refused_with_the_offending_text(fault, tmp_path, pool, client_of):
    replacement, quoted = FAULTS[fault]
    text, client = TEXT.replace(*replacement), client_of("owner")
    (tmp_path / "toy.toml").write_text(text)
    (tmp_path / "toy.c").write_bytes(SOURCE)
    with pytest.raises(CommandError) as terminal:
        call_command("tune", str(tmp_path / "toy.toml"))
    message = str(terminal.value)
    assert terminal.value.returncode == 2
    assert message.startswith("toy.toml, line ")
    assert quoted in message

    problem, source = uploads(text)
    answer = client.post("/api/studies", {"problem": problem, "files": source})
    assert (answer.status_code, answer.json()["detail"]) == (400, message)
    form = {"pool": pool.id, "budget": 5, "strategy": "gp", "files": uploads(text)}
    assert html.escape(message) in client.post("/studies/new/", form).content.decode()
    assert not Study.objects.exists()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"budget": 0}, "the budget is 0"),
        ({"budget": "many"}, "budget: "),
        ({"seed": 2**64}, "the seed is"),
        ({"strategy": "randon"}, 'did you mean "random"'),
        ({"sizes": "n=1k"}, '"n=1k" is not of the form'),
        ({"sizes": "n=big"}, 'size n must be set to a finite number of at most 64 bits, not "big"'),
        ({"sizes": "m=3"}, '"m"'),
        ({"devices": ["a", "b"]}, "submit a sweep"),
        ({"devices": "a\0b"}, "one line"),
        ({"stop_at_roof": "nan"}, "must be above 0"),
        ({"time_limit": "nan"}, "the time limit is nan s"),
        ({"pool": "elsewhere"}, 'cannot use a pool named "elsewhere"'),
        ({"paths": ["a", "b"]}, "a path for each file"),
        ({"candidates": '[{"X": 9}]'}, "9 is not among the values of X"),
        ({"request_id": "x" * 65}, "at most 64"),
    ],
)
def test_bad_options_are_refused(fields, words, client_of):
    problem, source = uploads()
    answer = client_of("owner").post("/api/studies", {"problem": problem, "files": source, **fields})
    assert answer.status_code == 400
    assert words in answer.json()["detail"]
    assert not Study.objects.exists()


def test_a_pasted_problem_reads_like_an_uploaded_one(pool, client_of):
    pasted = {"problem": TEXT.replace("\n", "\r\n"), "source": SOURCE.decode()}
    for files in pasted, {"files": uploads()}:
        answer = client_of("owner").post(
            "/studies/new/", {"pool": pool.id, "budget": 5, "strategy": "gp", **files}
        )
        assert answer.status_code == 302
    first, second = Study.objects.values_list("text", "files", "template")
    assert first == second
