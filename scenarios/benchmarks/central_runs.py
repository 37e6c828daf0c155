"""Run the central peers in their own environment, and keep their results, which take long."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from binned import Binned, mean_error
from fl_dp.accounting.calibration import calibrate
from fl_dp.accounting.events import Gaussian

DELTA = 1e-9
MEGABYTES = 4.0

# Each refit is compiled anew. So AIM takes several marginals for each, except in the timed run.
_COLUMNS_PER_PICK = 4
_SLOWEST, _MOST_REFITS = ("diabetes130", "brfss_diabetes", "support2", "credit_default"), 12


@dataclass(frozen=True)
class Outcome:
    error: float
    seconds: float
    cpu_seconds: float


def run_central(
    python: Path, method: str, name: str, binned: Binned, epsilon: float, folder: Path
) -> Outcome:
    """Run `method` on the table of that name, unless the folder holds its result already."""
    kept = folder / f"{method}-{name}-{epsilon:g}.npz"
    real, columns = binned.codes(binned.table.rows), len(binned.sizes)
    if not kept.exists():
        z = calibrate(lambda z: [Gaussian(noise_multiplier=z)], epsilon, DELTA, "rdp")
        picks = 1 if (name, epsilon) == ("adult", 1) else columns // _COLUMNS_PER_PICK
        refits = _MOST_REFITS if name in _SLOWEST else np.inf
        with tempfile.TemporaryDirectory() as scratch:
            given = Path(scratch) / "given.npz"
            settings = {
                "rho": 1 / (2 * z**2),
                "megabytes": MEGABYTES,
                "picks": picks,
                "refits": refits,
            }
            np.savez(given, codes=real, sizes=binned.sizes, workload=binned.triples, **settings)
            script = Path(__file__).with_name("central.py")
            subprocess.run([python, script, method, given, kept], check=True)
    found = np.load(kept)
    error = mean_error(real, found["codes"], binned.sizes, binned.triples)
    return Outcome(error, float(found["seconds"]), float(found["cpu_seconds"]))
