"""Which of a pool's devices and compilers a study uses, and what to say when there are none."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from django.utils import timezone
from msgspec.structs import replace

from agents.protocol import features
from dashboard.fleet.models import Agent, Device
from dashboard.fleet.scheduling import health
from dashboard.fleet.scheduling.offers import Offer, decode_offers, offers_of
from tuner.messages import quote

from .. import queries
from ..core import job_specs
from ..models import Study

_DEVICE_REMEDIES = {
    features.ENERGY_COUNTER: (
        "That takes a whole NVIDIA card from Volta on, with nvidia-ml-py, or a CPU whose "
        "/sys/class/powercap/intel-rapl:*/energy_uj the agent may read."
    ),
    features.GPU_SETTINGS: "The owner of NVIDIA cards can start their agent with --allow gpu-settings.",
}


@dataclass(frozen=True)
class Choice:
    run: Offer
    build: Offer | None


@dataclass(frozen=True)
class Capacity:
    runners: list[int]
    """Device ids."""
    build_slots: int


class Unavailable(Exception):
    """Nothing connected can do the work. The message says what is missing."""


def choose(study: Study, only: Device | None = None, more_features: Collection[str] = ()) -> Choice:
    offered = _offered(study)
    runs = [(device, offer) for device, offer in offered if offer.model and only in (None, device)]
    if not runs:
        _explain_service(study, lambda offer: bool(offer.model))
        away = health.who_is_offline(_suited(study, lambda offer: bool(offer.model)))
        raise Unavailable(f"No connected device can run {study.backend} problems.{_advice(study)}{away}")
    wanted = study.wanted_device.casefold()
    matching = [each for each in runs if wanted == each[1].model.casefold()] or [
        each for each in runs if wanted in each[1].model.casefold() or wanted == each[0].kind
    ]
    if not matching:
        _explain_service(study, lambda offer: bool(offer.model) and wanted in offer.model.casefold())
        models = ", ".join(sorted({offer.model for _, offer in runs}))
        raise Unavailable(f"No connected device matches {quote(study.wanted_device)}. There are: {models}.")

    used = (*features.used_by(job_specs.template(study)), *more_features)
    kernel = job_specs.template(study).kernel
    interpreters = [features.INTERPRETER + kernel.interpreter] if kernel.interpreter else []
    quicker = [
        name
        for name in features.quicker_with(job_specs.template(study))
        if all(name in offer.features for _, offer in matching)
    ]
    matching = _having(
        (*used, *interpreters, *quicker, *features.needed_of_device(job_specs.template(study))), matching
    )
    wants_gpu = "arrays" not in study.traits.keys or kernel.arrays != "numpy"
    counts = Counter(offer for _, offer in matching)
    matching.sort(key=lambda each: ((each[0].kind == Device.Kind.GPU) != wants_gpu, -counts[each[1]]))
    lack = None
    for device, run in matching:
        if not run.family:
            return Choice(run, None)
        # Prefer the compiler on the measuring host: it matches that host's driver and libraries.
        builds = sorted(offered, key=lambda each: (each[0].agent_id != device.agent_id, -each[0].slots))
        if builds := [each for each in builds if each[1].compiler and each[1].family == run.family]:
            try:
                return Choice(run, _builder(used, kernel.compilers, builds))
            except Unavailable as error:
                lack = error
    _explain_service(study, lambda offer: bool(offer.compiler))
    raise lack or Unavailable(f"No connected host can compile {study.backend} problems.{_advice(study)}")


def capacity(study: Study) -> Capacity:
    usable = queries.usable_devices(study.pool_id, timezone.now())
    offered = [(key, slots, decode_offers(text)) for key, slots, text in usable]
    run = Offer.from_need(study.run_need)
    runners = [device_id for device_id, _, offers in offered if any(each.meets(run) for each in offers)]
    if not runners:
        _explain_service(study, lambda offer: offer.meets(run))
        _explain_features(study, run)
        away = health.who_is_offline(_suited(study, lambda offer: offer.meets(run)))
        raise Unavailable(
            f"No {study.device_model} that runs {study.backend} problems is connected now.{away}"
        )
    if not study.build_need:
        return Capacity(runners, 0)
    build = Offer.from_need(study.build_need)
    if slots := sum(slots for _, slots, offers in offered if any(each.meets(build) for each in offers)):
        return Capacity(runners, slots)
    _explain_service(study, lambda offer: offer.meets(build))
    _explain_features(study, build)
    message = f"No connected host has this study's compiler, {build.compiler}."
    message += health.who_is_offline(_suited(study, lambda offer: offer.meets(build)))
    if other := other_compiler(study):
        message += (
            f" The pool has {other.compiler}. The study can go on with that, and then measures its trials "
            f"again: use the button on its page, or POST /api/studies/{study.id}/change-compiler."
        )
    raise Unavailable(message)


def other_compiler(study: Study) -> Offer | None:
    """One that could take the place of the study's own, if no usable host has that."""
    if not study.build_need:
        return None
    own = Offer.from_need(study.build_need)
    builds = [offer for _, offer in _offered(study) if offer.compiler]
    able = [offer for offer in builds if offer.meets(replace(own, compiler=offer.compiler))]
    if not able or any(offer.meets(own) for offer in able):
        return None
    return replace(own, compiler=able[0].compiler)


def devices_for(study: Study) -> list[Device]:
    """The devices that run the study, or that would if it started now."""
    if study.run_need:
        return list(Device.objects.filter(id__in=capacity(study).runners))
    run = choose(study).run
    return [device for device, offer in _offered(study) if offer.meets(run)]


def _builder(used: tuple[str, ...], compilers: tuple[str, ...], builds: list[tuple[Device, Offer]]) -> Offer:
    """The first that will do. The study is tied to its versions of the named compilers."""
    named = [features.COMPILER + name for name in compilers]
    device, need = _having((*used, *named), builds)[0]
    offer = next(offer for each, offer in builds if each is device)
    return need.with_features([*used, *(each for each in offer.features if each.split(" = ")[0] in named)])


def _having(used: tuple[str, ...], offered: list[tuple[Device, Offer]]) -> list[tuple[Device, Offer]]:
    """Those with all of these features, each as a job's need. Raises if there is none."""
    able = [(device, offer.with_features(used)) for device, offer in offered if {*used} <= {*offer.features}]
    if able:
        return able
    device, nearest = min(offered, key=lambda each: len({*used} - {*each[1].features}))
    lacking = [name for name in used if name not in nearest.features]
    raise Unavailable(
        f"No connected host has all that this problem uses. {device.agent.name} lacks: {', '.join(lacking)}. "
        + _remedy(lacking[0], nearest)
    )


def _remedy(feature: str, offer: Offer) -> str:
    for kind, advice in (
        (features.COMPILER, "Put it on the agent's PATH, and restart the agent."),
        (
            features.INTERPRETER,
            "Start the agent with --interpreter NAME=PATH, or set RIDGETUNE_INTERPRETERS.",
        ),
    ):
        if feature.startswith(kind):
            others = [each.removeprefix(kind) for each in offer.features if each.startswith(kind)]
            return f"It offers: {', '.join(each for each in others if ' ' not in each) or 'none'}. {advice}"
    return _DEVICE_REMEDIES.get(feature, "Upgrade its ridgetune-agent.")


def _explain_service(study: Study, suits: Callable[[Offer], bool]) -> None:
    """Raises if hosts that would do are connected, but are drained or set aside."""
    if reason := health.why_unusable(_suited(study, suits)):
        raise Unavailable(f"No host can take its jobs now. {reason}")


def _suited(study: Study, suits: Callable[[Offer], bool]) -> list[Device]:
    """The pool's devices that would do, in service or not."""
    known = Device.objects.known().filter(agent__pool_id=study.pool_id).select_related("agent")
    return [
        device
        for device in known.defer("properties").order_by("id")
        if any(offer.backend == study.backend and suits(offer) for offer in offers_of(device))
    ]


def _explain_features(study: Study, need: Offer) -> None:
    """Raises if features are all that some host lacks."""
    if offered := [each for each in _offered(study) if each[1].meets(need.with_features(()))]:
        _having(need.features, offered)


def _offered(study: Study) -> list[tuple[Device, Offer]]:
    devices = Device.objects.usable().filter(agent__pool_id=study.pool_id).defer("properties").order_by("id")
    return [(each, offer) for each in devices for offer in offers_of(each) if offer.backend == study.backend]


def _advice(study: Study) -> str:
    agents = [
        each for each in Agent.objects.filter(pool_id=study.pool_id) if each.status in ("online", "draining")
    ]
    if not agents:
        return " No agent of this pool is online."
    for agent in agents:
        if advice := agent.missing.get(study.backend):
            return f" On {agent.name}: {advice}"
    if study.traits.opt_in:
        return f" A host has to be started with --allow {study.backend}."
    return " The Fleet page shows what each host offers."
