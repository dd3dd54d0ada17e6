"""The answer to "Does OQC work?" in sentences. The records decide their words as well as their figures."""

from collections.abc import Iterator, Sequence

from oqc.paper.published import BASELINE, DEPTH, WIDTH, Question, dataset_name, paper, study_named
from oqc.records.labels import PUBLISHED
from oqc.records.metric import Metric
from oqc.report.formats import capitalized, counted, fixed, level, signed
from oqc.report.markup import code, markdown
from oqc.report.stats import Contrast
from oqc.report.views import TO_DO, Difference, RowView, StudyView


def answer(views: Sequence[StudyView]) -> str:
    """A Markdown list with an item for each question, or "" while no question has a run."""
    sources = [_source(question, views) for question in paper().questions]
    if not any(sources):
        return ""
    items = {question.text: _reply(question, view) for question, view in zip(paper().questions, sources, strict=True)}
    items["At what size do we know this?"] = " ".join(_sizes(list(dict.fromkeys(filter(None, sources)))))
    return "".join(f"- **{question}** {reply}\n" for question, reply in items.items())


def _differences(question: Question, view: StudyView) -> list[Difference | None]:
    pairs = ((view.ended(a), view.ended(b)) for a, b in question.comparisons)
    return [view.difference(a, b) if a and b else None for a, b in pairs]


def _source(question: Question, views: Sequence[StudyView]) -> StudyView | None:
    """The first of the question's studies that has the most outcomes, among those that have runs for it."""

    def outcomes(view: StudyView) -> int:
        found = filter(None, _differences(question, view))
        return sum(not each.contrast or bool(each.contrast.interval) for each in found)  # divergence is an outcome

    named = filter(None, (study_named(views, name) for name in question.studies))
    return max((view for view in named if any(_differences(question, view))), key=outcomes, default=None)


def _reply(question: Question, view: StudyView | None) -> str:
    if view is None:
        return f"We cannot say yet. The study {code(question.studies[-1])} still lacks the runs."
    sentences: list[str] = []
    for (a, b), found in zip(question.comparisons, _differences(question, view), strict=True):
        sentences += _sentences(found) if found else [f"we have yet to compare {_name(a)} with {_name(b)}."]
    sentences += _for_scale(*question.comparisons[0], view)
    size = "At the paper's size" if view.at_paper_size else "In a smaller model"
    return markdown(" ".join([f"{size}, {sentences[0]}", *map(capitalized, sentences[1:])]))


def _for_scale(layer: str, other: str, view: StudyView) -> Iterator[str]:
    """An ablation's interval means little without the gain that it is meant to explain."""
    a, b = view.ended(layer), view.ended(BASELINE)
    if other != BASELINE and a and b and (whole := view.difference(a, b).contrast):
        gain = in_units(whole.mean * a.metric.sign, a.metric)
        yield f"for scale, the whole gain of {_name(layer)} over {_name(BASELINE)} in this model is {gain}."


def _name(row: str) -> str:
    return paper().wording.get(row) or PUBLISHED[row]


def _sentences(found: Difference) -> Iterator[str]:
    """Their first words are not capitalized."""
    a, b = _name(found.a.name), _name(found.b.name)
    metric, theirs = found.a.metric, paper().gain(found.a.dataset, found.a.name, found.b.name)
    if not found.contrast:
        yield f"we do not compare {a} with {b}, because {found.obstacle}."
        return
    gain, seeds = found.contrast.times(metric.sign), _seeds(found.a, found.b)
    if not gain.interval:
        yield f"the gain of {a} over {b} is {in_units(gain.mean, metric)}, with no interval yet ({seeds})."
    elif gain.verdict() == "above":
        yield f"{a} beats {b} by {in_units(gain.mean, metric, '')} ({interval(gain, metric)}, {seeds})."
    elif gain.verdict() == "below":
        loss = gain.times(-1)
        yield f"{a} trails {b} by {in_units(loss.mean, metric, '')} ({interval(loss, metric)}, {seeds})."
    else:
        # A bare figure is read as a change in the metric, so it has the sign that it has in the tables.
        figures = f"{in_units(found.contrast.mean, metric)} ({interval(found.contrast, metric)}, {seeds})"
        yield f"{a} is not clearly better or worse than {b}: {figures}."
        low, high = (fixed(abs(bound), metric.digits) for bound in gain.interval)
        yield f"that rules out a gain of more than {high}, and a loss of more than {low}."
    if theirs is not None and found.b.name == BASELINE:
        place = {"above": "below", "below": "above", "inconclusive": "within"}[gain.verdict(theirs)]
        yield f"the paper's gain is {signed(theirs)}" + f", which lies {place} our interval" * bool(gain.interval) + "."


def in_units(value: float, metric: Metric, sign: str = "+") -> str:
    return f"{fixed(value, metric.digits, sign)} {metric.difference_unit or metric.label}"


def interval(found: Contrast, metric: Metric) -> str:
    assert found.interval
    low, high = (fixed(bound, metric.digits, "+" * (found.verdict() == "inconclusive")) for bound in found.interval)
    return f"{level(found)} interval {low} to {high}"


def _seeds(*rows: RowView) -> str:
    counts = " and ".join(dict.fromkeys(str(len(row.by_seed)) for row in rows))
    return f"{counts} seed{'s' * (counts != '1')}" + " so far" * any(row.seeds(*TO_DO) for row in rows)


def setup(row: RowView) -> str:
    depth, width, epochs = (row.identity[key] for key in ("model.depth", "model.width", "epochs"))
    size = f"{row.first('params') / 1e6:.2g} M parameters"
    return f"a model of depth {depth} and width {width} ({size}), trained for {counted(epochs, 'epoch')}"


def _sizes(views: Sequence[StudyView]) -> Iterator[str]:
    yield f"The paper's model has depth {DEPTH} and width {WIDTH}."
    for view in views:
        row = next(row for row in view.rows if len(row.ended))
        if view.at_paper_size:
            untuned = ", with one untuned learning rate for all layers" * (not view.has_tuned_rate)
            epochs = counted(row.identity["epochs"], "epoch")
            yield f"On {dataset_name(row)} we trained our version of it for {epochs}{untuned}."
        else:
            yield f"The smaller study on {dataset_name(row)} uses {setup(row)}."
    yield "A gain may change with the size and the training recipe."
