"""The page to take on shift."""

from collections.abc import Callable
from dataclasses import replace

from matplotlib.figure import Figure

from twin.formatting import Summary, flatten
from twin.results.analysis import analysis_of
from twin.results.criteria import STABLE, criteria_of
from twin.results.headline import rounded
from twin.results.page import Section, Table, new_figure
from twin.results.report import settings_section, summary_section
from twin.results.trial import Trial
from twin.scenario import RingScenario, Scenario
from twin.scenario.unused import unused_keys
from twin.studies.checking import Check
from twin.studies.reports.budget import budget_sections
from twin.studies.risk import CONFIDENCE, SEEDS
from twin.studies.suggestions import as_options

_NO_TIME = "There was no time for {}. Raise --budget-s."
_MAIN_KEYS = {
    *(f"machine.{key}" for key in ("rf_frequency_mhz", "harmonic_number", "energy_gev")),
    "link.fiber_length_m",
    "actuator.kick_kv",
}
_CRITERIA = {"stable": "the loop is stable", "passing": "the check passes"}


def go_no_go_sections(check: Check) -> list[Section]:
    makers: dict[str, Callable[[Summary], Section]] = {
        "suggestions": lambda found: _suggestions(found, check.scenario),
        "margins": lambda found: _of_the_hardware(_margins(found, check.scenario), check),
        "risk": lambda found: _of_the_hardware(_risk(found), check),
        "assumptions": _assumptions,
    }
    beam = analysis_of(check.scenario).sections(check.run) if check.run else []
    return [
        check.headline().section(),
        *beam[:1],
        *_evidence(check),
        *([_main_settings(check.scenario)] if isinstance(check.scenario, RingScenario) else []),
        *(make(check.studied[name]) for name, make in makers.items() if name in check.studied),
        *(budget_sections(check.studied["budget"]) if "budget" in check.studied else []),
        *beam[1:],
        *([summary_section(check.run.summary)] if check.run else []),
        settings_section(check.scenario),
    ]


def _of_the_hardware(section: Section, check: Check) -> Section:
    if not (check.assessment and check.assessment.beam_not_judged and section.tables):
        return section
    return replace(
        section, text=f"{section.text} No feedback was judged, so only the expectations decide a pass."
    )


def _evidence(check: Check) -> list[Section]:
    found = [("pass" if each.holds else "FAIL", each.name, each.text) for each in check.evidence]
    tables = [
        Table(["", "Evidence", "Found"], found),
        Table(["", "Quantity", "Value", "Expected"], [each.row for each in check.verdicts]),
    ]
    shown = [table for table in tables if table.rows]
    return [Section("What the verdict rests on", tables=shown)] if shown else []


def _main_settings(scenario: Scenario) -> Section:
    """What is set or looked up on shift. The page's last table has everything."""
    origins, unused = scenario.origins(), unused_keys(scenario)
    main = {*_MAIN_KEYS, *criteria_of(scenario).main_keys}
    rows = [
        (key, '""' if value == "" else value, origins[key])
        for key, value in flatten(scenario.values()).items()
        if key not in unused
        if key in main
        or (key.startswith(("controller.", "rtl.")) and not origins[key].endswith("the default"))
    ]
    return Section("What was checked", tables=[Table(["Key", "Value", "Origin"], rows)])


def _suggestions(found: Summary, scenario: Scenario) -> Section:
    if not (tried := found["tried"]):
        return Section("Settings to try first", _NO_TIME.format("this"))
    keys = criteria_of(scenario).compared
    rows = [(each["what"], _outcome(each), *(_short(each[key]) for key in keys)) for each in tried]
    options = [(each["what"], as_options(each["set"])) for each in tried if each["set"]]
    text = "Each was run once." + ("" if found["complete"] else " " + _NO_TIME.format("the others"))
    can_be_designed = isinstance(scenario, RingScenario) and scenario.beam.designer is not None
    if can_be_designed and all(STABLE in each["missed"] for each in tried):
        text += " None is stable. `twin design` looks for a filter that is, or says what the actuator lacks."
    tables = [Table(["Setting", "Check", *keys], rows), Table(["Setting", "Options"], options)]
    return Section("Settings to try first", text, tables=[table for table in tables if table.rows])


def _outcome(tried: Summary) -> str:
    if tried["missed"]:
        return "misses " + ", ".join(tried["missed"])
    return "hardware only" if tried["hardware_only"] else "passes"


def _short(figure: object) -> object:
    return rounded(figure) if isinstance(figure, float) else figure


def _margins(margins: dict[str, Summary], scenario: Scenario) -> Section:
    known = criteria_of(scenario).knobs(Trial(scenario))
    knobs = {each.name: each.label for each in known if any(each.name in found for found in margins.values())}
    if not knobs:
        return Section("Margins", _NO_TIME.format("this"))
    if not any(each["below"] or each["above"] for found in margins.values() for each in found.values()):
        return Section("Margins", "There are none, as the loop fails as it is.")

    def span(margin: Summary | None) -> str:
        if margin is None:
            return "not tried: raise --budget-s"
        if not (margin["below"] or margin["above"]):
            return "none"
        low, high = (
            f"{sign}{rounded(margin[side])}" + " (or beyond)" * (side in margin["no_limit"])
            for sign, side in (("-", "below"), ("+", "above"))
        )
        return f"{low} to {high}"

    rows = [(knobs[knob], *(span(found.get(knob)) for found in margins.values())) for knob in knobs]
    header = ["Change in", *(f"Range in which {_CRITERIA[name]}" for name in margins)]
    text = "One change at a time, from the present settings."
    return Section("Margins", text, [_margin_bars(margins, knobs)], [Table(header, rows)])


def _margin_bars(margins: dict[str, Summary], knobs: dict[str, str]) -> Figure:
    figure, panels = new_figure(len(knobs), height_in=0.5 + 0.62 * len(knobs), squeeze=False)
    looks = {"stable": ("#b9d7e8", 0.8), "passing": ("#1b7f4b", 0.4)}
    for panel, knob in zip(panels[:, 0], knobs, strict=True):
        for name, found in margins.items():
            below, above = (found.get(knob, {}).get(side, 0) for side in ("below", "above"))
            panel.barh(0, below + above, looks[name][1], -below, color=looks[name][0], label=_CRITERIA[name])
        panel.axvline(0, color="black")
        panel.use_sticky_edges = False
        panel.autoscale_view()
        panel.set_yticks([0], [knobs[knob]])
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _risk(risks: dict[str, Summary]) -> Section:
    if not risks:
        return Section("Risk", _NO_TIME.format("this"))
    names = {"no_go": "No-go", "adc_saturation": "ADC saturation", "rf_trip": "RF trip"}
    rows = [
        (
            names.get(name, name.replace("_", " ").capitalize()),
            f"{each['episodes']} of {each['of']}",
            f"{each['lower']:.1%} to {each['upper']:.1%}",
            each["first_seed"],
        )
        for name, each in risks.items()
    ]
    text = (
        "Each seed has other noise, clock phases and draws of the faults. Each bound on the chance in one episode "
        f"holds with {CONFIDENCE:.0%} confidence, if the model is right."
    )
    if risks["no_go"]["of"] < SEEDS:
        text += "\n" + _NO_TIME.format(f"all {SEEDS} seeds")
    return Section("Risk", text, tables=[Table(["Mishap", "Episodes", "Chance", "First seed"], rows)])


def _assumptions(found: Summary) -> Section:
    title, decisive = "What the verdict hangs on", found["decisive"]
    text = (
        f"Assumed or fitted numbers tried: {found['tried']}. Each was halved and doubled in turn, or moved by 90 "
        "degrees if an angle. "
        + (
            "These turn the verdict, the touchiest first: measure them."
            if decisive
            else "None turns the verdict."
        )
    )
    lines = [text] if found["tried"] or not found["assumed"] else []
    if found["tried"] < found["assumed"]:
        lines.append(_NO_TIME.format(f"{found['assumed'] - found['tried']} assumed numbers"))
    table = Table(
        ["Key", "Value", "Turns it at", "Through", "Origin"], [list(each.values()) for each in decisive]
    )
    return Section(title, "\n".join(lines), tables=[table] if decisive else [])
