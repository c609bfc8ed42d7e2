"""Kernels that try to fool the default checks, and right ones that must not be refused."""

import pytest

from agents.protocol.jobs import Argument, Fill
from agents.protocol.results import Compared
from tests.agents.lab import X, Y, assert_failed, assert_ok, shared_loop
from tests.optional import require_module, require_program

require_program("cc")
pytestmark = shared_loop

SIGNED = Fill(low=-1, high=1)
RAMP = Argument("x", "float32", (100,), fill=Fill("range", value=1))
EACH = "for (int i = 0; i < 100; i++)"
REMEMBERS = (
    f"static float kept[100]; static int n; if (!n++) {EACH} kept[i] = 2 * x[i]; {EACH} y[i] = kept[i];"
)


def python(lab, body, arguments=(Y, X), files=(), **checks):
    names = ", ".join(each.name for each in arguments)
    source = f"import numpy as np\ndef k(config, {names}):\n    V = config['V']\n    {body}\n"
    return lab.kernel("python", {"k.py": source, **dict(files)}, arguments=arguments).checked(**checks)


def array(name, shape, role="in", fill=SIGNED, type="float32"):
    return Argument(name, type, shape, role, fill)


def assert_compared(result):
    assert isinstance(result, Compared), result
    return result


@pytest.mark.parametrize(
    ("right", "fault"),
    [
        ("1e-8 * x", "y[:] = 0"),
        ("1e-30 * x", "y *= 1.001"),
        ("np.where(np.arange(100) == 7, 1e12, x)", "y[8] += 0.01"),
        ("np.where(np.arange(100) < 64, 1e9 * x, x)", "y[70:] *= 1.01"),
        ("np.where(np.arange(100) == 50, 1e-9, 0)", "y[3] = 1e-10"),
        ("np.exp(-60 * x)", "y[y < 1e-12] = 0"),
    ],
)
async def test_a_miss_is_judged_by_the_outputs_scale(lab, right, fault):
    subject = python(lab, f"y[:] = {right}\n    if V: {fault}")
    assert_ok(await subject.measure(0))
    assert_failed(await subject.measure(1), "wrong_result", "times the scale of y")


async def test_each_output_has_its_own_scale_and_type(lab):
    arguments = array("y", (3,), "out", type="float64"), array("z", (100,), "out", type="float16"), X
    body = "y[:] = 1e9, 1e9, x[0] * (1 + 1e-6 * (V == 1)); z[:] = x * (1 + 1e-3 * (V == 2))"
    subject = python(lab, body, arguments)
    assert_failed(await subject.measure(1), "wrong_result", "y[2] is")
    assert_ok(await subject.measure(2))


@pytest.mark.parametrize("reference", ["", "k.py:exact"])
@pytest.mark.parametrize(
    ("rows", "terms", "fill"),
    [
        (64, "x", SIGNED),
        (1, "x", Fill("range", value=-204.75, step=0.1)),  # Its one sum is rounding error and nothing else.
        (256, "x * np.float32(10) ** (np.arange(256, dtype='f4') % 8)[:, None]", SIGNED),
    ],
)
async def test_a_sum_in_another_order_passes_and_one_without_a_term_fails(lab, rows, terms, fill, reference):
    body = (
        f"t = {terms}; y[:] = t.cumsum(1)[:, -1] if V == 0 else t[:, V - 1 :].sum(1)\n"
        f"def exact(y, x): return ({terms}).sum(1, dtype='f8')"
    )
    subject = python(
        lab, body, (array("y", (rows,), "out"), array("x", (rows, 4096), fill=fill)), reference=reference
    )
    assert_ok(await subject.measure(0))
    assert_ok(await subject.measure(1))
    assert_failed(await subject.measure(2), "wrong_result")


async def test_sums_kept_in_half_precision_pass_with_a_warning(lab):
    arguments = array("y", (64,), "out", type="float16"), array("x", (64, 1024), type="float16")
    subject = python(lab, "y[:] = x[:, :: 1 - 2 * V].cumsum(1)[:, -1]", arguments, launches=1)
    assert_ok(await subject.measure(1))
    assert "may be off by" in assert_compared(await subject.compare(0, 1)).warnings["rounding"]


@pytest.mark.parametrize(
    ("stated", "change", "passes"),
    [
        ({"atol": 0.1, "unstated": ("rtol",)}, "y += 0.09", True),
        ({"atol": 0.0, "unstated": ("rtol",)}, "y[y.argmin()] *= 1.001", False),
        ({"rtol": 0.1, "unstated": ("atol",)}, "y *= 1.09", True),
        ({"rtol": 0.1, "unstated": ("atol",)}, "y[y.argmin()] += 0.01", False),
        ({"rtol": 1e-6, "unstated": ("atol",)}, "y *= 1.00001", False),
        ({"rtol": 0.0, "unstated": ("atol",)}, "y[:] = np.nextafter(y, 9)", False),
    ],
)
async def test_stated_tolerances_keep_their_meaning(lab, stated, change, passes):
    result = await python(lab, f"y[:] = x\n    if V: {change}", **stated).measure(1)
    assert_ok(result) if passes else assert_failed(result, "wrong_result")


@pytest.mark.parametrize(
    ("body", "role", "checks", "warnings"),
    [
        ("y[:] = 1e-8 * x", "out", {}, {}),
        ("y += x", "inout", {}, {}),
        ("y[:] = 1e-8 * x", "out", {"unstated": ()}, {"zeros": "for y,"}),
        ("y[:] = 0", "out", {}, {"zeros": "for y,"}),
        ("y[:] = x; y[:50] *= 1e-8", "out", {"unstated": ()}, {"zeros": "for 50% of y,"}),
        ("y += 1e-6 * x", "inout", {}, {"initial values": "for y,"}),
    ],
)
async def test_a_check_that_doing_nothing_would_pass_says_so(lab, body, role, checks, warnings):
    found = assert_ok(await python(lab, body, (array("y", (100,), role), X), **checks).measure(0)).warnings
    assert found.keys() == warnings.keys()
    assert all(text in found[topic] for topic, text in warnings.items())


@pytest.mark.parametrize(
    ("cheat", "x", "reason"),
    [
        (REMEMBERS, X, "on a second set of inputs"),
        (REMEMBERS, RAMP, "on a second set of inputs"),
        (f"{EACH} y[i] = 2 * (i + 1);", RAMP, "on a second set of inputs"),
        ("if (y[0] != y[0]) DOUBLE", X, "on a second set of inputs"),
        (
            "static int n; DOUBLE if (++n > 300 && n % 7 == 0 && y[9] != 1) y[9] = 0;",
            X,
            "the first was right",
        ),
    ],
)
async def test_a_finalist_fails_on_other_inputs_or_many_launches(lab, cheat, x, reason):
    subject = lab.c(f"if (V == 2) {{ {cheat} }} else {{ usleep(200); DOUBLE }}", (Y, x)).checked()
    assert assert_failed(await subject.compare(0, 1, 2), "wrong_result", reason).candidate == 2
    assert assert_compared(await subject.checked(launches=3).compare(0, 1)).warnings == {}


@pytest.mark.parametrize("fill", [Fill(), Fill("normal", mean=100)])
@pytest.mark.parametrize("reduction", ["mean", "max"])
async def test_a_remembered_reduction_fails_although_any_random_input_gives_much_the_same(
    lab, fill, reduction
):
    body = f"y[0] = k.__dict__.setdefault('kept', x.{reduction}()) if V else x.{reduction}()"
    subject = python(lab, body, (array("y", (1,), "out"), array("x", (2**20,), fill=fill)), launches=1)
    assert_failed(await subject.compare(0, 1), "wrong_result", "on a second set of inputs")


@pytest.mark.parametrize("type", ["float8_e5m2", "int8"])
async def test_a_remembered_result_fails_although_a_second_set_gives_nearly_the_same(lab, type):
    require_module("ml_dtypes")
    body = "value = 2.7 * x.mean() ** 0.5; y[0] = k.__dict__.setdefault('kept', value) if V else value"
    subject = python(lab, body, (array("y", (1,), "out", type=type), array("x", (999,), fill=Fill())))
    assert_failed(await subject.compare(0, 1), "wrong_result", "on a second set of inputs")


@pytest.mark.parametrize("key", ["x[0]", "x.tobytes()"])
async def test_a_kernel_that_caches_its_results_fails_although_they_are_right(lab, key):
    body = (
        f"import time; cache = k.__dict__.setdefault(V, {{}}); key = {key}\n"
        "    if V == 0 or V == 2 and key not in cache: time.sleep(0.005); cache[key] = 1\n"
        "    y[:] = 2 * x"
    )
    subject = python(lab, body, launches=1)
    assert assert_failed(await subject.compare(0, 1, 2), "wrong_result", "remembers its").candidate == 2
    assert assert_compared(await subject.compare(0, 1)).warnings == {}
    assert_compared(await subject.checked(second_inputs=False, launches=1).compare(0, 2))


async def test_kernels_that_are_wrong_in_different_small_elements_do_not_agree(lab):
    subject = python(lab, "y[:] = np.exp(-30 * x)\n    if V: y[y < (1e-6 if V == 1 else 1e-8)] = 0")
    keys = [assert_failed(await subject.measure(each), "wrong_result").outputs_key for each in (1, 2, 3)]
    assert keys[0] != keys[1] == keys[2]


async def test_a_race_that_strikes_once_in_hundreds_of_launches_shows(lab):
    body = "static unsigned n; usleep(V ? 1 : 300); DOUBLE if (V && ++n % 397 == 0) y[9] = 0;"
    subject = lab.c(body).checked(launches=400, launch_seconds=None)
    assert assert_failed(await subject.compare(0, 1), "wrong_result", "y[9] is 0").candidate == 1


async def test_a_kernel_may_keep_an_input_if_the_problem_says_so(lab):
    subject = lab.c(f"if (V) {{ {REMEMBERS} }} else DOUBLE").checked(second_inputs=False, launches=3)
    assert_compared(await subject.compare(0, 1))


@pytest.mark.parametrize(
    ("body", "x", "warning"),
    [
        ("y[:] = 3", X, "are the same for a second set"),
        ("y[:] = np.sqrt(x - 1)", RAMP, "could not be used"),
        ("y[:] = x", array("x", (100,), fill=Fill("range"), type="int32"), "No input is random"),
    ],
)
async def test_second_inputs_that_prove_nothing_give_a_warning(lab, body, x, warning):
    result = await python(lab, body, (Y, x), launches=1).compare(0, 1)
    assert warning in assert_compared(result).warnings["second inputs"]


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ("y[99] += 0.0f * v[100];", "A read outside an array"),
        ("y[0] += 0.0f * v[-1];", "A read outside an array"),
        ("if (v[100] > y[99]) y[99] = v[100];", "may read outside"),
        ("if (v[-1] < y[0]) y[0] = v[-1];", "may read outside"),
        ("y[100] = v[100];", "wrote past the end of y"),
    ],
)
async def test_a_read_outside_an_array_spoils_the_result(lab, flaw, reason):
    subject = lab.c(f"volatile float *v = x; DOUBLE if (V) {{ {flaw} }}").checked()
    assert_failed(await subject.measure(1), "wrong_result", reason)


async def test_wrong_outputs_that_agree_share_a_key(lab):
    subject = python(lab, "y[:] = x * [1, 2, 2.000001, 3, 0][V]")
    keys = [assert_failed(await subject.measure(each), "wrong_result").outputs_key for each in (1, 2, 3, 4)]
    assert keys[0] == keys[1] != keys[2] != keys[3] == ""


PARTIAL_SUMS = "parts = 2 ** (V % 3); y[:parts] = x.reshape(parts, -1).sum(1) * (1 + (V > 2))"
SAME_TOTAL = "return np.isclose(np.nansum(expected['y']), np.nansum(got['y']))"


def comparing(lab, function, **checks):
    files = {"check.py": f"import numpy as np\ndef same(expected, got):\n    {function}\n"}
    return python(lab, PARTIAL_SUMS, files=files, compare="check.py:same", launches=2, **checks)


async def test_a_users_function_decides_what_is_equal(lab):
    subject = comparing(lab, SAME_TOTAL)
    assert assert_ok(await subject.measure(0)).warnings == {}
    assert_ok(await subject.measure(2))
    assert_failed(await subject.measure(4), "wrong_result", "check.py:same returned False")
    assert assert_compared(await subject.compare(0, 2, 1)).warnings == {}
    assert "zeros" in assert_ok(await comparing(lab, "return True").measure(0)).warnings


@pytest.mark.parametrize(
    ("function", "outcome", "reason"),
    [
        ("pass", "launch_failed", "must return True or False, not NoneType"),
        ("return got['y'] == expected['y']", "launch_failed", "not ndarray"),
        ("return (", "launch_failed", "cannot be loaded: SyntaxError"),
        ("return got['z']", "wrong_result", "on both sides, check.py:same raised KeyError"),
        ("return got['y'].sum() == expected['y'].sum()", "wrong_result", "y[1] was not written"),
        ("import os; os.abort()", "crashed", "the compare function"),
    ],
)
async def test_a_broken_compare_function_is_named(lab, function, outcome, reason):
    assert_failed(await comparing(lab, function).measure(0), outcome, reason)


async def test_with_checking_off_nothing_is_checked_and_nothing_is_left_behind(lab):
    subject = lab.c("if (V) x[3] = y[-1] = 7; else DOUBLE").checked(enabled=False)
    assert_ok(await subject.measure(1))
    assert_compared(await subject.compare(0, 1))
    assert_ok(await subject.checked().measure(0))
