"""What the trial runs in processes of their own. The task "peer" needs only JAX, and the others only jiffy."""

import gc
import json
import re
import runpy
import sys
from pathlib import Path

from benchmarks.race import measure

STEADY_SECONDS = 0.3


def _set_width(program: Path) -> None:
    import jax

    jax.config.update("jax_enable_x64", bool(re.search(r"^X64 = True", program.read_text(), re.M)))


def main(task: str, *paths: Path) -> None:
    if task != "peer":
        import jiffy

        jiffy.install()
    if task == "describe":
        print(", ".join(device.device_kind for device in jiffy.devices("gpu")))
    elif task == "explain":
        _set_width(paths[0])
        function, args = runpy.run_path(str(paths[0]))["build"]()
        print(jiffy.explain(function)(*args))
    else:
        folder, *programs = paths
        for program in programs:
            _set_width(program)
            unfinished = folder / "unfinished"  # The process may be stopped at any moment.
            unfinished.write_text(json.dumps(measure(task, str(program), STEADY_SECONDS)))
            unfinished.rename(folder / f"{task}_{program.stem}.json")
            gc.collect()


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
