"""Compile a study into a plan, from public facts alone."""

import math
from dataclasses import dataclass

from fl_dp.accounting.calibration import calibrate
from fl_dp.accounting.events import Gaussian, unsampled_mu
from fl_dp.errors import list_problems
from fl_dp.study import limits
from fl_dp.study.aggregation import Aggregation, choose_aggregation
from fl_dp.study.columns import has_unit_cells
from fl_dp.study.plan import Part, Plan, Stage, StageName
from fl_dp.study.settings import Model, Study
from fl_dp.study.table_settings import Method

_MODEL_SHARES: dict[StageName, float] = {
    "histograms": 0.10,
    "covariance": 0.08,
    "norms": 0.01,
    "training": 0.74,
    "calibration": 0.07,
}
_NETWORK_SHARES: dict[StageName, float] = {"histograms": 0.15, "survey": 0.3, "marginals": 0.55}
_TABLE_SHARES: dict[Method, dict[StageName, float]] = {
    "aim": {"histograms": 0.2, "survey": 0.25, "marginals": 0.55},
    "mst": {"histograms": 0.25, "survey": 0.25, "tree": 0.5},
    "privbayes": _NETWORK_SHARES,
    "meprivbayes": _NETWORK_SHARES,
    "ssprivbayes": {"histograms": 0.15, "choice": 0.3, "marginals": 0.55},
    "subn": {"histograms": 0.15, "survey": 0.2, "frontier": 0.25, "marginals": 0.4},
    "privmn": _NETWORK_SHARES,
    "independent": {"histograms": 1.0},
}
_SEARCHES = ("survey", "choice", "frontier")

_ADAPTIVE_STAGES = {("aim", "marginals"), ("subn", "frontier")}
_ADAPTIVE_ROUNDS = 4
_ROUNDS_PER_ADAPTIVE_ROUND = 8
_LINEAR_MODEL_ROUNDS = 40

_LARGEST_HOLDOUT = 0.1
_HOLDOUT_ROWS_WANTED = 5_000


@dataclass(frozen=True)
class _Draft:
    name: StageName
    query: str
    part: Part
    share: float
    rounds: int = 1
    steps: int = 1
    sampling_rate: float = 1.0

    def stage(self, noise_multiplier: float) -> Stage:
        return Stage(
            name=self.name,
            query=self.query,
            part=self.part,
            rounds=self.rounds,
            steps=self.steps,
            sampling_rate=self.sampling_rate,
            noise_multiplier=noise_multiplier,
        )


def make_plan(study: Study, sites: tuple[str, ...], label: str = "The study") -> Plan:
    _require_enough_sites(study, sites, label)
    sites_per_person = _sites_per_person(study, len(sites))
    outline = Plan(
        study=study.without_files(),
        sites=sites,
        sites_per_person=sites_per_person,
        holdout=_holdout(study, sites_per_person),
        stages=(),
    )
    outline = outline.model_copy(update={"aggregation": _aggregation(outline, label)})
    drafts = _draft_stages(study, outline.holdout > 0)
    if lacking := max(0, *(1 - draft.rounds for draft in drafts)):
        problem = f"model.rounds: leaves no round for training. Raise it by {lacking} or more."
        raise list_problems(label, [problem])
    plan = _with_noise(outline, drafts)
    for stage in plan.stages:
        if not plan.noisy_sum(stage, 1.0, limits.MOST_VALUES).fits_ring(len(sites) * stage.steps):
            problem = (
                f"the {stage.name} stage could overflow its 64-bit sum. Raise privacy.epsilon, "
                "or lower model.rounds, model.local_steps or data.max_sites_per_person."
            )
            raise list_problems(label, [problem])
    return plan


def _require_enough_sites(study: Study, sites: tuple[str, ...], label: str) -> None:
    privacy = study.privacy
    uncounted = privacy.colluders + privacy.dropouts
    if not 1 <= len(sites) <= limits.MOST_SITES:
        problem = (
            f"a study needs 1 to {limits.MOST_SITES:,} sites. List them in [sites] or [split]."
        )
    elif privacy.trust == "distributed" and 1 < len(sites) <= uncounted:
        problem = (
            f"privacy.colluders + privacy.dropouts is {uncounted}, which leaves none of the "
            f'{len(sites)} sites to add the noise. Lower them, or set trust = "local".'
        )
    elif study.synthetic and study.synthetic.method == "ssprivbayes" and len(sites) > 1:
        problem = (
            'synthetic.method: "ssprivbayes" needs the exact counts of all the rows, so it is '
            f'sound for one site only, not {len(sites)}. Use "privbayes" or "aim".'
        )
    else:
        return
    raise list_problems(label, [problem])


def _aggregation(outline: Plan, label: str) -> Aggregation:
    privacy, sites = outline.study.privacy, len(outline.sites)
    colluders = privacy.colluders if outline.noise_sharers > 1 else None
    chosen = choose_aggregation(sites, colluders, privacy.dropouts, privacy.delta)
    if sites * chosen.escrow_bytes(sites) > limits.LARGEST_ROUND_ESCROW_BYTES:
        problem = (
            f"recovery from lost sites would take more than the limit of 2 GiB a round among "
            f"{sites:,} sites. Lower privacy.colluders or privacy.dropouts."
        )
        raise list_problems(label, [problem])
    return chosen


def _sites_per_person(study: Study, sites: int) -> int:
    dealt_by_person = study.split is not None and study.split.by != "column"
    if study.data.person is None or dealt_by_person:
        return 1
    # No site can see where else a person is, so silence has to mean "anywhere".
    return min(study.data.max_sites_per_person or sites, sites)


def _holdout(study: Study, sites_per_person: int) -> float:
    if study.model is None or not study.predictors:
        return 0.0
    if study.model.holdout is not None:
        return study.model.holdout
    # The scores' noise grows with a person's reach, and falls with ε.
    reach = study.data.max_rows_per_person * sites_per_person
    wanted = _HOLDOUT_ROWS_WANTED * max(1, reach / study.privacy.epsilon)
    return min(_LARGEST_HOLDOUT, wanted / (study.data.rows or 1))


def _draft_stages(study: Study, evaluated: bool) -> list[_Draft]:
    shares = _shares(study)
    refinable = not all(has_unit_cells(study.columns[name]) for name in study.measured_columns)
    # A second cut finds the spikes in a wide range, which only a table needs.
    cuts = 2 if study.synthetic and not (study.model and study.model.rounds) else 1
    first = _Draft("histograms", "marginals", "all", shares["histograms"], 1 + refinable * cuts)
    last = [
        _Draft(n, "choice" if n == "choice" else "marginals", "all", share, _table_rounds(study, n))
        for n, share in shares.items()
        if n not in _MODEL_SHARES
    ]
    if study.model is None or not study.predictors:
        return [first, *last]
    if evaluated:
        last.insert(0, _Draft("evaluation", "evaluation", "holdout", 0.0))
    other_rounds = sum(draft.rounds for draft in (first, *last))
    return [first, *_model_drafts(study, study.model, shares, other_rounds), *last]


def _table_rounds(study: Study, stage: StageName) -> int:
    if stage == "choice":
        return len(study.columns) - 1
    if study.synthetic and (study.synthetic.method, stage) in _ADAPTIVE_STAGES:
        cap = study.model.rounds if study.model else None
        return min(_ADAPTIVE_ROUNDS, cap // _ROUNDS_PER_ADAPTIVE_ROUND) if cap else _ADAPTIVE_ROUNDS
    return 1


def _shares(study: Study) -> dict[StageName, float]:
    """Divide the budget among the stages that have work to do."""
    model: dict[StageName, float] = _MODEL_SHARES if study.predictors else {"histograms": 1.0}
    table = _TABLE_SHARES[study.synthetic.method if study.synthetic else "independent"]
    if len(study.columns) < 3:  # There is at most one pair to find.
        table = {name: share for name, share in table.items() if name not in _SEARCHES}
    if len(study.columns) < 2:
        table = _TABLE_SHARES["independent"]
    for_table = 0.0 if study.synthetic is None else study.synthetic.share if study.model else 1.0
    shares: dict[StageName, float] = {}
    for weight, stages in ((1 - for_table, model), (for_table, table)):
        for name, share in stages.items() if weight else ():
            shares[name] = shares.get(name, 0) + weight * share / sum(stages.values())
    return shares


def _model_drafts(
    study: Study, model: Model, shares: dict[StageName, float], other_rounds: int
) -> list[_Draft]:
    if model.rounds is None:
        # Only a choice for each column takes more rounds than training can give up.
        left = _LINEAR_MODEL_ROUNDS - other_rounds - 5
        calibrating, training = 3, 120 if study.model_kind == "mlp" else min(30, max(left, 26))
    else:
        calibrating = min(3, model.rounds // 8)
        training = model.rounds - other_rounds - calibrating - 2
    steps, rate = model.local_steps, model.sampling_rate
    return [
        _Draft("covariance", "covariance", "train", shares["covariance"]),
        _Draft("norms", "norms", "train", shares["norms"]),
        _Draft("training", "gradient", "train", shares["training"], training, steps, rate),
        _Draft("calibration", "calibration", "train", shares["calibration"], calibrating),
    ]


def _with_noise(outline: Plan, drafts: list[_Draft]) -> Plan:
    """Give each stage its share of the one Gaussian that the whole budget would buy.

    Sampled steps do not compose that simply: they get the least noise that fits beside the rest.
    """
    privacy = outline.study.privacy
    budget = (privacy.epsilon, outline.noise_delta, privacy.accountant)

    def plan_at(whole: float, sampled: float) -> Plan:
        stages: list[Stage] = []
        for draft in drafts:
            per_round = outline.round_event(draft.stage(1.0)).count
            if draft.part == "holdout":
                # Free of charge up to what the unsampled training stages cost: see `worst_off`.
                events = (
                    outline.round_event(s).repeated(s.rounds) for s in stages if s.part == "train"
                )
                multiplier = math.sqrt(per_round) / unsampled_mu(events) * (1 + 1e-9)
            elif draft.sampling_rate < 1:
                multiplier = sampled
            else:
                multiplier = whole * math.sqrt(per_round * draft.rounds / draft.share)
            stages.append(draft.stage(multiplier))
        return Plan(**{**dict(outline), "stages": tuple(stages)})

    whole = calibrate(lambda z: [Gaussian(noise_multiplier=z)], *budget)
    if all(draft.sampling_rate == 1 for draft in drafts):
        return plan_at(whole, whole)
    return plan_at(whole, calibrate(lambda z: plan_at(whole, z).events, *budget))
