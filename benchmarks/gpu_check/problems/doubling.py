"""One short torch or CuPy kernel: plainly, on a stream of its own, or followed by a wait."""

import sys
from functools import cache


@cache
def _on_side_stream(library):
    stream = library.cuda.Stream() if library.__name__ == "torch" else library.cuda.Stream(non_blocking=True)
    return lambda: library.cuda.stream(stream) if library.__name__ == "torch" else stream


def run(config, y, x):
    library = sys.modules[type(x).__module__.partition(".")[0]]
    if config["way"] == "side stream":
        with _on_side_stream(library)():
            library.add(x, x, out=y)
    else:
        library.add(x, x, out=y)
    if config["way"] == "waiting":
        y[0].item()
