"""Time the whole hospital study as a user runs it, and again on ten times the rows."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from commands import timed_command

STUDY = Path(__file__).parents[1] / "hospital.toml"


def prepare(data: Path, folder: Path, copies: int) -> Path:
    """Repeat the table under new patient numbers, and scale the study's sizes and δ to match."""
    (folder / "data").mkdir(parents=True)
    rows = pd.read_csv(data / "diabetes130.csv.gz", dtype=str, keep_default_na=False)
    for copy in range(copies):
        rows.assign(patient_nbr=f"{copy}-" + rows["patient_nbr"]).to_csv(
            folder / "data" / "diabetes130.csv.gz", mode="a", header=copy == 0, index=False
        )
    text = STUDY.read_text().replace("rows = 100000", f"rows = {100_000 * copies}")
    (folder / "study.toml").write_text(text.replace("delta = 1e-7", f"delta = {1e-7 / copies}"))
    return folder / "study.toml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds diabetes130.csv.gz")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for copies in (1, 10):
            study = prepare(arguments.data, Path(scratch) / str(copies), copies)
            results += [
                (copies, *timed_command("run", study, "--out", study.parent / str(n)))
                for n in range(arguments.runs)
            ]
    table = pd.DataFrame(results, columns=["copies", "seconds", "peak GB"]).groupby("copies").mean()
    table.loc["ratio"] = table.loc[10] / table.loc[1]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
