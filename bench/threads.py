"""Two threads against one"""

from functools import partial

import numpy as np

from bench.measuring import fed, mixture, print_header, print_row, race
from evermeans import StreamingKMeans


def predicting(points, clusters, calls=1):
    model = StreamingKMeans(clusters).fit(points[: 20 * clusters])
    return lambda threads: [model.set_params(n_threads=threads).predict(points) for _ in range(calls)]


def learning(points, clusters, increments=1):
    batches = np.array_split(points, increments)
    return lambda threads: fed(StreamingKMeans(clusters, n_threads=threads), batches).inertia_


def run(_setup):
    narrow, wide = mixture(4_000_000, 16, 64, 3), mixture(100_000, 384, 256, 0.3)
    jobs = {
        "predict, 4,000,000 rows, d=16, k=64": predicting(narrow, 64),
        "predict, 100,000 rows, d=384, k=256": predicting(wide, 256),
        "fit, 4,000,000 rows, d=16, k=64": learning(narrow, 64),
        "fit, 100,000 rows, d=384, k=256": learning(wide, 256),
        "40 increments of 100,000 rows, d=16, k=64": learning(narrow, 64, 40),
        "100 increments of 10,000 rows": learning(narrow[:1_000_000], 64, 100),
        "500 increments of 100 rows": learning(narrow[:50_000], 64, 500),
        "1,000 calls of predict on 2,000 rows": predicting(narrow[:2000], 64, 1000),
    }
    print_header("job", "one thread", "two", "ratio")
    for name, job in jobs.items():
        job(2)
        (one, two), _ = race(partial(job, 1), partial(job, 2), rounds=5)
        print_row(name, f"{one:.3f} s", f"{two:.3f} s", f"{one / two:.2f}")
