"""The warnings that only a whole study's results can give."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

import msgspec

from agents.protocol.features import STRICT_CHECKS
from agents.protocol.results import Outcome
from dashboard.fleet import blobs
from dashboard.fleet.models import Device
from dashboard.fleet.scheduling.offers import offers_of

from ..core import job_specs
from ..models import Study, Trial

MOST_TRIALS_PAIRED = 5_000


def find(study: Study) -> dict[str, str]:
    """By topic, for `warnings.update`."""
    return {
        "baseline outvoted": _outvoted(study),
        "idle parameters": " ".join(
            f"The parameter {name} changes nothing: configurations that differ only in it have the same "
            f"{'binary and launch' if study.build_need else 'command and environment'}. Check its spelling."
            for name in _idle_parameters(study)
        ),
        "older agents": _older_agents(study),
        "host bound": _host_bound(study),
    }


def _outvoted(study: Study) -> str:
    if job_specs.template(study).verify.reference:
        return ""  # The baseline agrees with it, so whatever the others share is a fault.
    wrong = study.trials.filter(outcome=Outcome.WRONG_RESULT.value).exclude(outputs_key="")
    rows = list(wrong.order_by("number").values_list("outputs_key", "number", "launch_key"))
    if not rows:
        return ""
    key, count = Counter(row[0] for row in rows).most_common(1)[0]
    agreeing = [(number, launch or number) for each, number, launch in rows if each == key]
    # Copies of one binary are bound to agree, so they count only if they outnumber those that passed.
    independent = len({launch for _, launch in agreeing}) > 1
    if count < 2 or not (independent or count >= study.trials.filter(outcome=Outcome.OK.value).count()):
        return ""
    return (
        f"{count:,} configurations that failed, such as trial {agreeing[0][0]}, agree with each other "
        "and not with the baseline. The baseline may be the wrong one: "
        "give a reference under [verify] to decide."
    )


def _host_bound(study: Study) -> str:
    numbers = list(
        study.trials.filter(figures__contains='"host_bound"')
        .order_by("number")
        .values_list("number", flat=True)
    )
    if not numbers:
        return ""
    which = f"{len(numbers):,} trials, such as trial {numbers[0]}," if numbers[1:] else f"trial {numbers[0]}"
    return (
        f"In {which} the GPU waited for Python, so the time includes the host's. "
        "Remove what makes the function wait for the GPU, such as .item(), a copy or a synchronize."
    )


def _idle_parameters(study: Study) -> Iterator[str]:
    effects = _effects(study)
    names = list(effects[0][0]) if effects else []
    for name in names:
        groups: dict[tuple[str, ...], list[object]] = defaultdict(list)
        for config, effect in effects:
            groups[tuple(value for other, value in config.items() if other != name)].append(effect)
        paired = [group for group in groups.values() if len(group) > 1]
        if not paired or any(len(set(group)) > 1 for group in paired):
            continue
        # It may matter only beside values that were not paired, unless no file even mentions it.
        if 2 * sum(map(len, paired)) > len(effects) or not _mentioned(study, name):
            yield name


def _effects(study: Study) -> list[tuple[dict[str, str], object]]:
    """Each configuration, with what it made run. Empty where that is not known, as for a Python function."""
    if study.build_need:
        rows = study.trials.exclude(launch_key="").values_list("config", "launch_key")
    elif "command" in study.traits.keys:
        rows = study.trials.exclude(candidate="").values_list("config", "candidate")
    else:
        return []
    return [
        (
            {name: repr(value) for name, value in config.items()},
            effect if study.build_need else repr(msgspec.json.decode(effect) | {"config": None}),
        )
        for config, effect in rows.order_by("number")[:MOST_TRIALS_PAIRED]
    ]


def _mentioned(study: Study, name: str) -> bool:
    if study.text.count(name) > 1 + ("[baseline]" in study.text):
        return True
    sources = (digest for path, digest in study.files.items() if not path.lower().endswith(".npy"))
    # Pasted tokens can spell any name.
    return any(
        name.encode() in text or b"##" in text
        for text in map(partial(blobs.read_file, study.pool_id), sources)
    )


def _older_agents(study: Study) -> str:
    if "verify" not in study.traits.keys:
        return ""
    used = {
        *study.trials.filter(origin=Trial.Origin.MEASURED).values_list("device", flat=True).distinct(),
        *study.comparisons.values_list("device", flat=True),
    }
    older = {
        device.agent.name
        for device in Device.objects.filter(id__in=used - {None}).select_related("agent")
        if any(STRICT_CHECKS not in offer.features for offer in offers_of(device))
    }
    if not older:
        return ""
    return (
        f"An older agent, on {', '.join(sorted(older))}, checked with fixed tolerances and one set of "
        "inputs, which a wrong kernel can pass. Upgrade its ridgetune-agent."
    )
