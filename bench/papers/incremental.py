"""Singh, Sheth and Pandya: static against incremental k-means"""

import copy
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.measuring import print_header, print_row, public_set
from evermeans import StreamingKMeans
from evermeans.metrics import agreement, speedup

SEEDS = 30


class Experiment(NamedTuple):
    name: str
    clusters: int
    first_rows: int
    step: int
    static: tuple = ()  # this and the next two as published
    incremental: tuple = ()
    precision: tuple = ()


EXPERIMENTS = [
    Experiment("iris", 3, 125, 5, (3, 6, 6, 6, 5), (3, 5, 2, 2, 3), (89.23, 88.89, 89.29, 89.66, 88.67)),
    Experiment("shuttle", 7, 50_000, 500, (20, 20, 20, 20, 21), (4, 3, 4, 3, 8), (65.7,) * 5),
    Experiment("letter", 26, 17_500, 500),
]


def replay(experiment, points, classes, seed):
    """A record for each of the five increments."""
    clusters, ends = experiment.clusters, experiment.first_rows + experiment.step * np.arange(6)
    as_published = StreamingKMeans(clusters, init="random", relocate=False, random_state=seed).fit(points[: ends[0]])
    defaults = StreamingKMeans(clusters, random_state=seed).fit(points[: ends[0]])
    joined = copy.deepcopy(as_published)
    for end in ends[1:]:
        static = StreamingKMeans(clusters, init="random", relocate=False, random_state=int(end) * SEEDS + seed)
        record = {"rows": end, "static": static.fit(points[:end]).n_iter_}
        for name, model in ("incremental", as_published), ("defaults", defaults):
            model.partial_fit(points[end - experiment.step : end])
            found = agreement(classes[:end], model.predict(points[:end]))
            record |= {name: model.n_iter_, f"{name} SSE": model.inertia_}
            record |= {f"{name} {measure}": value for measure, value in found._asdict().items()}
        # The paper's variant: cluster the increment by itself, and then join it to the old clusters.
        alone = StreamingKMeans(clusters, init="random", relocate=False, random_state=seed).fit(
            points[end - experiment.step : end]
        )
        joined.merge(alone)
        record |= {"joined": alone.n_iter_ + joined.n_iter_, "joined SSE": joined.inertia_}
        sizes = "/".join(map(str, sorted(as_published.cluster_sizes_)))
        yield record | {"speed-up": speedup(record["static"], record["incremental"]), "sizes": sizes}


def print_table(experiment, records):
    print(f"\n### {experiment.name}, k={experiment.clusters}: means over {SEEDS} seeds (published)\n")
    print_header("rows", "static passes", "incremental passes", "precision, %", "mismatches", "RMSE", "our defaults")
    for place, (rows, mean) in enumerate(records.groupby("rows").mean(numeric_only=True).iterrows()):
        published = [f" ({values[place]})" if values else "" for values in experiment[4:]]
        cells = f"{mean['static']:.1f}", f"{mean['incremental']:.1f}", f"{100 * mean['incremental precision']:.2f}"
        share = mean["defaults SSE"] / mean["incremental SSE"]
        print_row(
            f"{rows:,}",
            *map(str.__add__, cells, published),
            f"{mean['incremental mismatches']:,.1f}",
            f"{mean['incremental rmse']:.3f}",
            f"{mean['defaults']:.1f} passes, {mean['defaults precision']:.2%}, {share:.2f} of the SSE",
        )
    last = records[records["rows"] == records["rows"].max()]
    theirs = (
        f" ({np.mean([*map(speedup, experiment.static, experiment.incremental)]):.0%})" if experiment.static else ""
    )
    print(f"\nMean speed-up: {records['speed-up'].mean():.1%}{theirs}.", end=" ")
    print(f"From the mean passes: {speedup(records['static'].mean(), records['incremental'].mean()):.1%}.")
    share = (records["joined SSE"] / records["incremental SSE"]).mean()
    print(f"Cluster, then join: {records['joined'].mean():.1f} passes in all, and {share:.4f} of the incremental SSE.")
    print(f"With our defaults, the worst seed ends with {last['defaults mismatches'].max():,} mismatches.")
    if (sizes := last["sizes"].value_counts()).iloc[0] > SEEDS / 4:
        print(f"The commonest final sizes are {sizes.index[0]}, for {sizes.iloc[0]} seeds.")


def run(data, out):
    figure = Figure((12, 6), layout="constrained")
    for experiment, (passes, precision) in zip(EXPERIMENTS, figure.subplots(2, 3).T, strict=True):
        points, classes = public_set(data, experiment.name), pd.read_csv(data / f"{experiment.name}.csv.gz")["class"]
        codes = classes.factorize()[0]
        records = pd.DataFrame(record for seed in range(SEEDS) for record in replay(experiment, points, codes, seed))
        print_table(experiment, records)

        means = records.groupby("rows").mean(numeric_only=True)
        for name, color in ("static", "C0"), ("incremental", "C1"), ("defaults", "C2"):
            passes.plot(means[name], color=color, label=name)
            if published := getattr(experiment, name, ()):
                passes.plot(means.index, published, "o", color=color, label=f"{name}, published")
            if name != "static":
                precision.plot(100 * means[f"{name} precision"], color=color)
        precision.plot(means.index[: len(experiment.precision)], experiment.precision, "o", color="C1")
        passes.set(title=experiment.name, ylabel="passes", ylim=0)
        precision.set(xlabel="rows", ylabel="precision, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(out / "incremental.png")
