"""Turn the figures of `race.py --json FILE` into a Markdown table and a chart: `report.py FILE CHART.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from race import ratio


def print_table(results):
    print("| Program | Kind | Steady, ms | JAX, ms | Ratio | First, ms | JAX, ms | Ratio | Peak, MB | JAX, MB |")
    print("| --- | --- |" + " ---: |" * 8)
    for name, result in results.items():
        ours, peer, cells = result["ours"], result["peer"], [f"`{name}`", result["kind"]]
        for measure in ("steady", "first"):
            times, mark = (
                (float(f"{side[measure] * 1e3:.3g}") for side in (ours, peer)),
                "**" * (ratio(result, measure) < 1),
            )
            cells += [*(f"{time:g}" for time in times), f"{mark}{float(f'{ratio(result, measure):.3g}'):g}{mark}"]
        print(f"| {' | '.join(cells)} | {ours['peak']:.0f} | {peer['peak']:.0f} |")


def draw_chart(results, path):
    names = sorted(results, key=lambda name: ratio(results[name], "steady"))
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 7), layout="constrained")
    for measure, marker in (("steady", "o"), ("first", "x")):
        axes.plot([ratio(results[name], measure) for name in names], names, marker, label=f"{measure} call")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="JAX's time over jiffy's (left of the line, jiffy is slower)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())["results"]
    print_table(results)
    draw_chart(results, sys.argv[2])
