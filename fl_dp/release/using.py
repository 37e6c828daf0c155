"""Predict with a release's model. That is post-processing, and costs no budget."""

from typing import cast

import numpy as np
import pandas as pd

from fl_dp.errors import FlDpError, list_problems
from fl_dp.models.predictor import Predictor
from fl_dp.release.folder import FolderReader
from fl_dp.release.manifest import MODEL_CARD, MODEL_WEIGHTS, PLAN
from fl_dp.study.columns import Ordered
from fl_dp.study.plan import Plan
from fl_dp.tables.coding import code_table
from fl_dp.tables.numbers import DecimalMark
from fl_dp.tables.reading import TableSource, read_table
from fl_dp.tables.writing import decode


def predict_rows(
    folder: FolderReader, data: TableSource, sheet: str | None, decimal: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return a prediction for each row, in order, and notes on the cells that did not fit."""
    if decimal not in (None, ".", ","):
        raise FlDpError('decimal must be "." or ",".')
    study = folder.parse(PLAN, Plan).study
    if study.model is None:
        raise FlDpError(f"{folder.path} holds no model. Run a study that has a [model] table.")
    predictor = Predictor.from_bytes(folder.read(MODEL_CARD), folder.read(MODEL_WEIGHTS))
    # New rows may have gaps where the study's had none; the encoding has a rule for them.
    schema = {n: study.columns[n].model_copy(update={"missing": True}) for n in study.predictors}
    table = read_table(data, list(schema), sheet=sheet, keep_blank_rows=True)
    columns, findings = code_table(table, schema, cast(DecimalMark | None, decimal))
    if findings.unreadable:
        raise list_problems(table.label, findings.unreadable)

    wide = {name: values.astype(np.float64) for name, values in columns.items()}
    response = predictor.predict(wide, len(table.cells))
    target = study.columns[study.model.target]
    classes = predictor.card.classes or ()
    if not classes and isinstance(target, Ordered):
        frame = pd.DataFrame({"prediction": np.clip(response[:, 0], *target.bounds)})
    else:
        frame = pd.DataFrame(response, columns=[f"p_{label}" for label in classes])
        frame.insert(0, "prediction", decode(response.argmax(axis=1).astype(np.float64), target))
    if isinstance(data, pd.DataFrame):
        frame.index = data.index
    return frame, findings.unfit + findings.notes
