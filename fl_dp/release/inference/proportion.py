"""The share of rows that meet a condition."""

from collections.abc import Mapping

import numpy as np

from fl_dp.errors import FlDpError, quoted
from fl_dp.release.inference.correcting import Corrector
from fl_dp.release.inference.results import Estimates, Term
from fl_dp.release.measurements import Measurements
from fl_dp.study.conditions import Chosen, rows_meeting
from fl_dp.values import Floats


def estimate_proportion(
    measurements: Measurements,
    corrector: Corrector,
    values: Mapping[str, Floats],
    rows: float,
    event: Mapping[str, Chosen],
    among: Mapping[str, Chosen],
) -> Estimates:
    group = rows_meeting(among, values)
    if not group.any():
        raise FlDpError("The model has next to no rows that meet where. Widen that condition.")
    hits, size = rows_meeting(event, values) & group, group.mean()
    share = float(hits.mean() / size)
    shift, variance = corrector.correct((hits - share * group) / size)

    warnings = []
    if not corrector.measured_together(values.keys()):
        warnings.append(never_together(sorted(values)))
    sigma = max(
        max(table.sigmas)
        for table in measurements.tables
        if len(table.axes) == 1
        and table.centred_sigma is None
        and measurements.binnings[table.axes[0]].column in values
    )
    # The model cannot show the influence of rows that the noise hid from it.
    if rows * size * min(share, 1 - share) < sigma:
        variance = max(variance, (1.5 * sigma / (rows * size)) ** 2)
        warnings.append(
            "So few rows are at issue that the noise may hide them. The interval is rough."
        )
    term = Term.of("proportion", share + shift, variance, share)
    inside = {key: float(np.clip(getattr(term, key), 0, 1)) for key in ("value", "low", "high")}
    return Estimates(
        kind="proportion", terms=(term.model_copy(update=inside),), warnings=tuple(warnings)
    )


def never_together(columns: list[str]) -> str:
    return (
        f"{' and '.join(map(quoted, columns))} were never measured together, so their relation is "
        "the model's guess, and the interval may miss. List them in synthetic.marginals next time."
    )
