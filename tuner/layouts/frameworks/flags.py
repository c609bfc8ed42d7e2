"""A layout as settings and launch files for each training framework, and which layouts each can run."""

from dataclasses import replace

from tuner.errors import InputError
from tuner.messages import quote, suggest

from ..job import Job, Layout
from ..space import Choices
from .launch import scripts
from .launch.deepspeed import DEEPSPEED
from .launch.megatron import MEGATRON
from .launch.model_config import MODEL_FOLDER, OWN_CONFIG_NOTE
from .launch.paddlenlp import GRANULARITIES, PADDLENLP
from .launch.settings import Settings
from .launch.torchtitan import TORCHTITAN

FRAMEWORKS = {"megatron": MEGATRON, "torchtitan": TORCHTITAN, "deepspeed": DEEPSPEED, "paddlenlp": PADDLENLP}
WRITERS = {name: framework.settings for name, framework in FRAMEWORKS.items()}
PADDLE_GRANULARITIES = GRANULARITIES


def usual_framework(profile: str, job: Job) -> str:
    """Whose settings to show under a profile that may have none. Megatron-LM would train without LoRA."""
    return profile if profile in FRAMEWORKS else "torchtitan" if job.lora_rank else "megatron"


def launch_settings(job: Job, layout: Layout) -> dict[str, Settings]:
    return {name: settings_for(name, job, layout) for name in FRAMEWORKS}


def settings_for(name: str, job: Job, layout: Layout) -> Settings:
    settings = FRAMEWORKS[name].settings(job, layout)
    if not (reason := FRAMEWORKS[name].refusal(job, layout)):
        return settings
    return replace(settings, notes=[f"This layout will not run: {reason}.", *settings.notes], refusal=reason)


def launch_files(name: str, job: Job, layout: Layout, own_config: str = "") -> dict[str, str]:
    """By path: the launch script, what its command reads, and the Slurm script.

    `own_config` is the model's `config.json`, for a framework that needs one where none can be written.
    """
    if name not in FRAMEWORKS:
        raise InputError(f"there are no launch files for {quote(name)}{suggest(name, FRAMEWORKS)}")
    framework, settings = FRAMEWORKS[name], settings_for(name, job, layout)
    if settings.refusal:
        raise InputError(f"{layout} will not run: {settings.refusal}")
    files = framework.files(job, layout)
    if own_config and OWN_CONFIG_NOTE in settings.notes:
        files = {**files, f"{MODEL_FOLDER}/config.json": own_config}
        settings = replace(settings, notes=[note for note in settings.notes if note != OWN_CONFIG_NOTE])
    return {
        scripts.LAUNCH: scripts.launch_script(job, layout, framework, settings),
        **files,
        scripts.SLURM: scripts.slurm_script(job),
    }


def runnable(name: str, job: Job, choices: Choices) -> Choices:
    """Drops the layouts that the framework cannot run. A profile with no launch files drops none."""
    if not (framework := FRAMEWORKS.get(name)):
        return choices
    usual = {key: values for key, values in framework.usual.items() if getattr(choices, key) is None}
    refusal, earlier = framework.refusal, choices.veto
    return replace(
        choices, veto=lambda layout: (earlier and earlier(layout)) or refusal(job, layout), **usual
    )
