"""A sweep over shapes, for the terminal."""

from collections.abc import Iterator

from django.core.management.base import OutputWrapper

from dashboard.common import units
from ridgetune.client import Document
from tuner.shapes.tree import KINDS, Test

from .terminal import plain, print_table

MOST_MISSING = 10


def print_shapes(out: OutputWrapper, sweep: Document) -> None:
    shapes = sweep["shapes"]
    lines = []
    if shapes["variants"]:
        rows = [
            (str(number), f"{each['shapes']:,}", f"{each['share']:.0%}", units.settings_text(each["config"]))
            for number, each in enumerate(shapes["variants"])
        ]
        print_table(out, ["Variant", "Shapes", "Weight", "Configuration"], rows)
        lines += ["", *_tree(shapes["tree"]), "", _figures(shapes), _loss(shapes)]
    for each in sweep["missing"][:MOST_MISSING]:
        lines.append(f"Missing ({units.settings_text(each['sizes'])}): {each['why'].rstrip('.')}.")
    lines += [f"Warning: {text}" for text in sweep["warnings"]]
    if shapes["variants"]:
        lines.append(f"To use it: ridgetune export --sweep {sweep['sweep']} --format FORMAT")
    out.write(plain("\n".join(lines)))


def _tree(node: Document, indent: str = "") -> Iterator[str]:
    if "variants" in node:
        yield f"{indent}variant {node['variants'][0]}"
        return
    kind = next(each for each in KINDS if each in node)
    yield f"{indent}if {Test(node['size'], kind, node[kind], node.get('parts', 0)).text()}:"
    yield from _tree(node["yes"], f"{indent}  ")
    yield f"{indent}else:"
    yield from _tree(node["no"], f"{indent}  ")


def _figures(shapes: Document) -> str:
    speed = f", at {shapes['speedup']:.2f}x the baseline's speed" if shapes["speedup"] else ""
    return (
        f"{shapes['checked']:,} of {shapes['count']:,} shapes were checked on {shapes['device']}{speed} "
        f"({shapes['origin']}). It took {shapes['measurements']:,} measurements."
    )


def _loss(shapes: Document) -> str:
    if not (loss := shapes["held_out_loss"]):
        return str(shapes["loss_note"])
    return (
        f"On {loss['shapes']} held-out shapes it is {loss['estimate']:.1%} behind the best found "
        f"({loss['low']:.1%} to {loss['high']:.1%}), and {loss['worst']:.1%} at worst."
    )
