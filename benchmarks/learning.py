"""The presets and their classical baselines, on seeds that were not tuned on.

    python benchmarks/learning.py [STUDY ...]

Runs the files in benchmarks/studies into studies/, where `vqdqn report` can draw them, and prints a table for each.
"""

import sys
from pathlib import Path

import tfq_vqdqn as vq
from tfq_vqdqn.experiments.studies.results import read_results
from tfq_vqdqn.reporting.reports.summaries import noise, summary
from tfq_vqdqn.reporting.reports.tables import as_markdown, readable

FILES = Path(__file__).parent / "studies"
HEADINGS = {
    "variant": "Variant",
    "parameters": "Parameters",
    "seeds": "Seeds",
    "failed": "Errors",
    "solved": "Solved",
    "ever_solved": "Met the training target",
    "return": "Final return",
    "episodes_to_solve": "Episodes",
    "steps_to_solve": "Steps",
    "all_steps_to_solve": "With evaluation",
    "fit_seconds": "Seconds",
}
NOISE_HEADINGS = {"variant": "Variant", "device": "Device", "shots": "Shots", "solved": "Solved", "return": "Return"}

for name in sys.argv[1:] or sorted(path.stem for path in FILES.glob("*.toml")):
    done = vq.study(FILES / f"{name}.toml", Path("studies", name))
    results = read_results(done.folder)
    print(f"{results.title}\n\n{as_markdown(readable(summary(results), HEADINGS))}", flush=True)
    if len(results.devices):
        print(as_markdown(readable(noise(results), NOISE_HEADINGS)), flush=True)
