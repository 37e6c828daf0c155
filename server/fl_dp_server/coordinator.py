"""One study from the server's side: from the first query to the files of its release."""

import numpy as np

from fl_dp.mechanisms.randomness import SecureRandom
from fl_dp.release import manifest
from fl_dp.release.manifest import Manifest, Statements
from fl_dp.release.report import ModelFacts
from fl_dp.study.settings import Model
from fl_dp_server.federation import Federation
from fl_dp_server.profile import Profile, measure_profile
from fl_dp_server.report.facts import build_report
from fl_dp_server.report.page import render_page
from fl_dp_server.synthesis.publishing import publish_table
from fl_dp_server.training.recipe import train_model

Files = dict[str, bytes]


def conduct(sites: Federation, seed: int | None = None) -> Files:
    """The same `seed` and the same answers lead to the same queries."""
    agreement, plan, study = sites.agreement, sites.plan, sites.plan.study
    random = SecureRandom.for_simulation(seed, "coordinator").numpy()
    files = {manifest.PLAN: agreement.plan_file, manifest.ROSTER: agreement.roster_file}

    profile = measure_profile(sites)
    model = _add_model(files, sites, study.model, profile, random) if study.model else None
    table = publish_table(sites, study.synthetic, profile, random) if study.synthetic else None
    files |= table.files if table else {}

    signed, statements = sites.close()
    report = build_report(
        agreement, statements, sites.rounds, profile, model, table.facts if table else None
    )
    files[manifest.STATEMENTS] = Statements(
        sites=signed, rounds=tuple(sites.rounds)
    ).to_file_bytes()
    files[manifest.REPORT] = report.to_file_bytes()
    files[manifest.REPORT_PAGE] = render_page(
        report, plan, table.fidelity if table else None
    ).encode()
    files[manifest.MANIFEST] = Manifest.of(files, agreement.run_id, sites.identity).to_file_bytes()
    return files


def _add_model(
    files: Files, sites: Federation, model: Model, profile: Profile, random: np.random.Generator
) -> ModelFacts:
    trained = train_model(sites, model, profile, random)
    card = trained.predictor.card
    files[manifest.MODEL_CARD] = card.to_file_bytes()
    files[manifest.MODEL_WEIGHTS] = trained.predictor.weights_bytes()
    return ModelFacts(
        kind=card.kind,
        target=card.target,
        features=card.encoding.width,
        holdout=sites.plan.holdout,
        scores=tuple(trained.scores),
    )
