"""No false GO: loops that once passed, their siblings, and random loops against independent poles."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import twin
from twin.betatron.baselines import tune_fir, with_controller
from twin.betatron.linear import open_loop
from twin.results.criteria import BETTER, SETTLED, STABLE, Criteria, Evidence, criteria_of
from twin.results.trial import Trial

CASES = Path(__file__).parent / "cases"
ROOT = Path(__file__).parents[2]
SURVEY = runpy.run_path(str(ROOT / "benchmarks" / "survey_verdicts.py"))
NO_RATE = {"expect.damping_rate_per_turn": "any"}
SLOWLY_GROWING = {"beam.damping_rate_per_turn": -1e-4, "beam.kick_mm": 0.01} | NO_RATE


def fault(kind, **values):
    return {"faults.f": {"kind": kind} | values}


@pytest.fixture(params=["poles", "runs"])
def judged(request):
    """Checks a variant of the FIR loop: as it is, or in disguise, so that it is judged like a network or HDL."""

    def check(values, base="betatron-fir", **options):
        scenario = twin.load(base, values)
        scenario = SURVEY["disguised"](scenario) if request.param == "runs" else scenario
        return twin.check(scenario, advise=False, **options)

    return check


@pytest.mark.parametrize(
    ("values", "fails"),
    [
        ({"controller.gain": 50}, "stable"),
        ({"controller.gain": 50, "detector.noise_mv": 0}, "stable"),
        ({"controller.gain": 9}, "stable"),
        ({"controller.gain": 50, "controller.limit": 0.05, "detector.noise_mv": 0} | NO_RATE, "stable"),
        ({"actuator.kick_kv": 10, "controller.gain": 1}, "stable"),
        (fault("tune_drift", shift=0.05, start_turn=850, turns=100), "stable"),
        (fault("tune_drift", shift=0.05, start_turn=2040, turns=0), "stable"),
        (fault("tune_drift", shift=0.05, start_turn=1900), "stable"),
        ({"beam.tune_drift_per_s": 60}, "stable"),
        ({"beam.damping_rate_per_turn": 0.01, "controller.gain": -0.26}, "better_than_no_feedback"),
        ({"controller.gain": 1e-4} | NO_RATE, "better_than_no_feedback"),
        (fault("saturation", level=0, start_turn=1800), "settled"),
        (fault("link_loss", start_turn=2000) | {"beam.damping_rate_per_turn": -1e-3}, "stable"),
        (fault("stall", stage="actuator", start_turn=2000, duration_us=0.7), "stable"),
        ({"beam.damping_rate_per_turn": -3e-3, "beam.kick_mm": 5, "episode.steps": 300} | NO_RATE, "settled"),
        ({"beam.kick_mm": 0, "beam.excitation_um": 0.01}, "better_than_no_feedback"),
        ({"detector.noise_mv": 300, "controller.gain": 1} | NO_RATE, "settled"),
        ({"beam.lifetime_s": 2e-4, "beam.damping_rate_per_turn": -1e-3} | NO_RATE, "stable"),
        (SLOWLY_GROWING | {"detector.offset_mm": 3}, "stable"),
        (SLOWLY_GROWING | {"beam.current_ma": 1e-5, "controller.gain": 2.6e4, "detector.noise_mv": 0}, None),
        (fault("bit_errors", rate=1e-12), "measured"),
        (fault("saturation", level=0.99, where="detector"), "measured"),
        (fault("stall", duration_us=0), "measured"),
        (fault("clock_offset", clock="link", offset_ppm=0.2), "measured"),
        (SLOWLY_GROWING | {"controller.gain": 0}, "better_than_no_feedback"),
        (SLOWLY_GROWING | {"controller.gain": 0, "beam.kick_mm": 0}, "stable"),
        (fault("link_loss", start_turn=100, turns=10**8), "stable"),
        ({"beam.kick_turn": 2 * 10**9}, "settled"),
        (fault("saturation", level=0.002, start_turn=1900), "settled"),
        (fault("saturation", level=0.01, where="detector", start_turn=1900), "settled"),
    ],
    ids=str,
)
def test_an_unsound_loop_is_no_go_for_the_right_reason(judged, values, fails):
    result = judged(values)
    assert result.missed[0] == fails if fails else result.verdict != "GO"


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"controller.gain": 5},
        {"beam.kick_mm": 0},
        {"beam.kick_mm": 8} | NO_RATE,
        {"episode.steps": 200} | NO_RATE,
        {"gate.trigger_turn": 700},
        {"beam.damping_rate_per_turn": -1e-3},
        fault("tune_drift", shift=0.005, start_turn=850, turns=100),
        fault("stall", start_turn=100, duration_us=5),
        fault("arrival_noise", amplitude_ps=3),
        fault("saturation", level=0.5) | NO_RATE,
        fault("scatter", key="beam.tune", value=[0.225, 0.231]),
    ],
    ids=str,
)
def test_a_sound_loop_is_go(judged, values):
    assert judged(values).verdict == "GO"


def test_random_loops_are_go_where_their_poles_say_so():
    counts, margin_errors_db = SURVEY["survey"](40, seed=1, with_margins=3)
    assert counts["bad"] > 15 and counts["comfortable"] >= 5
    for method in ("poles", "runs"):
        assert counts[f"false GO by {method}"] == 0
        assert counts[f"GO by {method} of the comfortable"] == counts["comfortable"]
        assert margin_errors_db[f"above by {method}"] < 0.5


def test_a_delay_that_slips_late_in_the_episode_counts(judged):
    *_, scenario = SURVEY["random_loops"](10, seed=7)
    latency_ns = twin.run(scenario).summary["latency_ns"]
    stronger = scenario.with_values({"actuator.kick_kv": scenario.actuator.kick_kv * 10 ** (17.9 / 20)})
    assert (
        SURVEY["slowest_rate"](stronger, latency_ns["max"])
        < 0
        < SURVEY["slowest_rate"](stronger, latency_ns["min"])
    )
    assert judged({}, stronger).missed[0] == "stable"


def test_a_loop_that_rings_for_longer_than_the_free_beam_is_no_go(judged):
    *_, scenario = SURVEY["random_loops"](53, seed=99)
    rate = SURVEY["slowest_rate"](scenario, twin.run(scenario).summary["latency_ns"]["max"])
    assert 0 < rate < scenario.beam.damping_rate_per_turn
    assert judged({}, scenario).missed == ["better_than_no_feedback"]


def test_the_margin_of_a_saturating_filter_ends_with_its_poles(judged):
    result = judged({"controller.gain": 3, "expect.margins.stable.gain_db.above.at_least": 6})
    latency_ns = result.run.summary["latency_ns"]["max"]
    expected_db = SURVEY["pole_margin_db"](result.scenario, latency_ns, 1, 80)
    assert result.run.summary["actuator_saturations"] > 100
    assert result.studied["margins"] == {
        "stable": {"gain_db": result.studied["margins"]["stable"]["gain_db"]}
    }
    assert result.verdicts[-1].value == pytest.approx(expected_db, abs=0.5)


@pytest.mark.parametrize(
    ("scenario", "values"),
    [
        ("betatron", {"expect.steps": 2048}),
        ("betatron", {"expect.cost_mm2.at_most": 1e9}),
        ("betatron-fir", {"controller.kind": "none", "beam.damping_rate_per_turn": 0.01}),
        (ROOT / "examples" / "extending" / "decoherence.toml", {}),
    ],
)
def test_without_feedback_only_the_hardware_is_judged(scenario, values):
    result = twin.check(twin.load(scenario, values))
    assert result.verdict == "HARDWARE ONLY" and "not judged: what feedback does" in result.explain()


def test_a_decay_that_was_fitted_under_feedback_is_no_go_without_it(cli, tmp_path):
    position_mm = twin.run(twin.load("betatron-fir", {"beam.septum_shift_mm": 0})).sample * 2.5
    (tmp_path / "shift.csv").write_text(
        "turn,x (mm)\n" + "".join(f"{n},{x:.4f}\n" for n, x in enumerate(position_mm))
    )
    assert (
        cli(
            "fit",
            tmp_path / "shift.csv",
            "--tune-near",
            0.23,
            "--extends",
            "betatron-fir",
            "--out",
            tmp_path / "f",
        )[0]
        == 0
    )
    status, output, _ = cli("check", tmp_path / "f" / "scenario.toml", "--set", "controller.kind=none")
    assert status == 1 and output.startswith("NO-GO")


def test_a_sweep_of_a_scattered_key_is_refused(cli):
    scatter = 'faults.a={kind="scatter",key="beam.tune",value=[0.22,0.24]}'
    status, _, errors = cli("sweep", "betatron-fir", "--set", scatter, "--vary", "beam.tune=0.1,0.2,0.3")
    assert status == 2 and "faults.a draws it anew" in errors


def test_a_training_ends_on_its_verdict(cli, tmp_path):
    status, output, _ = cli("train", "betatron", "--set", "training.episodes=3", "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert status == 0 and summary["verdict"] == "GO"
    assert output.startswith(summary["sentence"]) and "fifo" not in output
    assert '<p class="banner" data-verdict="go">' in (tmp_path / "report.html").read_text()
    assert twin.check(twin.load("betatron", {"training.episodes": 1}), train=True).verdict == "HARDWARE ONLY"


def test_a_beam_without_criteria_is_never_go(monkeypatch):
    monkeypatch.setattr(type(twin.load("betatron").beam), "criteria", None)
    result = twin.check("betatron-fir")
    assert result.verdict == "HARDWARE ONLY" and "names no criteria" in result.explain()


def test_the_hardware_can_be_checked_alone():
    scenario = twin.load("betatron-fir", {"controller.gain": 50})
    assert twin.check(scenario, hardware_only=True).verdict == "HARDWARE ONLY"


def test_a_sweep_gives_the_same_verdicts_and_leads_with_them():
    from twin.studies.sweep_headline import sweep_headline

    result = twin.sweep("betatron-fir", {"controller.gain": [0.26, 50]}, job="check", workers=1)
    assert result.table["verdict"].tolist() == ["GO", "NO-GO"]
    assert sweep_headline(result).sentence.endswith("1 GO, 1 NO-GO.")


def test_advice_is_a_change_that_passes_and_a_drift_is_not_blamed_on_the_sign(cli):
    _, output, _ = cli("check", "betatron-fir", "--set", "controller.gain=12", "--json")
    options = json.loads(output)["remedy"].partition("passes: ")[2].split()
    assert cli("check", "betatron-fir", "--set", "controller.gain=12", *options)[0] == 0
    drift = fault("tune_drift", shift=0.05, start_turn=850, turns=100) | {"episode.steps": 3000}
    text = twin.check(twin.load("betatron-fir", drift)).explain()
    assert "tune has moved by +0.05" in text and "sign" not in text


def test_a_window_without_feedback_gives_a_growth_rate_and_a_damping_rate(judged):
    result = judged({}, CASES / "growdamp.toml")
    summary = result.run.summary
    pole = open_loop(result.scenario, summary["latency_ns"]["max"]).damping_rate_per_turn()
    assert result.verdict == "GO" and summary["residual_um"] < 1
    assert summary["free_growth_rate_per_turn"] == pytest.approx(0.002, rel=0.02)
    assert summary["damping_rate_per_turn"] == pytest.approx(pole, rel=0.02)


def test_the_largest_kick_is_where_the_saturated_kicker_balances_the_growth():
    values = {"beam.damping_rate_per_turn": -0.01, "controller.gain": 3, "beam.kick_mm": 0.3} | NO_RATE
    # A square wave of 20 um a turn takes 2 / pi of that from the amplitude, if its phase is right.
    limit_mm = 2 / np.pi * 0.02 / 0.01
    assert (
        0.85 * limit_mm
        < twin.check(twin.load("betatron-fir", values)).summary["limits"]["largest_kick_mm"]
        < limit_mm
    )


def test_the_slack_is_the_delay_that_costs_the_slot():
    scenario = twin.load("betatron-fir")
    summary, latency_ns = twin.run(scenario).summary, scenario.digitiser.latency_ns

    def longest_ns(more_ns):
        later = scenario.with_values({"digitiser.latency_ns": latency_ns + summary["slack_ns"] + more_ns})
        return twin.run(later).summary["latency_ns"]["max"]

    assert longest_ns(-12) == summary["latency_ns"]["max"] < longest_ns(12)


def test_the_operators_figures_are_those_of_the_series():
    run = twin.run("betatron-fir")
    assert run.summary["residual_um"] == pytest.approx(1e3 * run.series["position_mm"][-204:].std(), rel=1e-4)
    assert run.summary["action_rms"] == pytest.approx(np.sqrt(np.mean(run.action**2)), rel=1e-4)
    assert run.summary["damping_time_ms"] == pytest.approx(
        368.18e-6 / run.summary["damping_rate_per_turn"], rel=1e-4
    )


def test_the_saturating_baseline_is_stable_and_a_limit_cycle_wins_no_search():
    ring = twin.load("betatron")
    best = with_controller(ring, tune_fir(ring).best)
    assert twin.check(best, advise=False).verdict == "GO" and twin.run(best).summary["actuator_saturations"]
    for disguise in (lambda scenario: scenario, SURVEY["disguised"]):
        trial = Trial(disguise(twin.load("betatron-fir")))
        scores = [
            criteria_of(ring).score(trial.run({"controller.gain": gain})) for gain in (2, 0.26, 0, 50, -3)
        ]
        assert scores[0] < scores[1] < 0.2 and scores[2] == pytest.approx(1) and 1 < scores[3] < scores[4]


def test_the_terminal_leads_with_the_answer_and_keeps_the_rest_for_verbose(cli):
    for command, start in (("run", "betatron-fir: After a kick"), ("check", "GO: 'betatron-fir'")):
        brief, whole = (cli(command, "betatron-fir", *more)[1] for more in ((), ("--verbose",)))
        assert brief.startswith(start) and len(brief.splitlines()) < 16 and "µm rms" in brief
        assert whole.startswith(brief) and "actuator.fifo" in whole


def test_a_cpu_loop_is_judged_at_the_delay_that_its_rare_spikes_leave(judged):
    cpu = {"controller.location": "cpu", "expect.latency_ns.max": "any"} | NO_RATE
    assert twin.run(twin.load("betatron-fir", cpu | {"episode.steps": 10**5})).summary["beam_lost_turn"]
    assert "latency spike" in judged(cpu).explain()


def test_a_cpu_loop_is_judged_at_the_delays_on_the_way_to_its_longest(judged):
    """The first episode reaches the delay that suits the filter in time. Others stay a turn short of it."""
    cpu = {"controller.location": "cpu", "cpu.spike_share": 0, "expect.latency_ns.max": "any"} | NO_RATE
    assert twin.run(twin.load("betatron-fir", cpu), episode=2).summary["beam_lost_turn"]
    assert "missed poll" in judged(cpu).explain()
    assert judged(cpu | {"cpu.missed_share": 0}).verdict == "GO"


@pytest.mark.parametrize(
    ("block", "values", "missed"),
    [
        ({}, {}, []),
        ({"factor": 10}, {}, []),
        ({"flip_turn": 2040}, {}, ["stable", "settled"]),
        ({"flip_turn": 2040}, fault("stall", start_turn=10, duration_us=1), ["stable", "settled"]),
        ({"flip_turn": 1900, "factor_after": 0}, {}, ["better_than_no_feedback"]),
        ({"factor": 1000}, {"actuator.kick_kv": 0.2} | NO_RATE, ["stable", "settled"]),
    ],
    ids=[
        "idle",
        "stronger",
        "late sign",
        "late sign and early fault",
        "late silence",
        "limit cycle at the DAC",
    ],
)
def test_what_an_inserted_block_does_to_the_loop_counts(block, values, missed):
    inserted = {
        "plugins": [str(CASES / "wayward.py")],
        "blocks.b": {"kind": "wayward", "after": "controller"} | block,
    }
    assert twin.check(twin.load("betatron-fir", inserted | values), advise=False).missed == missed


@pytest.mark.parametrize(("pole", "missed"), [(1.0, ["stable", "settled"]), (0.999, [])])
def test_an_integrator_that_winds_up_on_the_orbit_is_no_go(pole, missed):
    taps = twin.load("betatron-fir").controller.transfer_function()[0]
    a = np.eye(9, k=-1)
    a[8] = pole * np.eye(9)[8]
    controller = {"kind": "linear", "a": a.tolist(), "b": [1, *[0] * 7, 1], "c": [*taps[1:].tolist(), 1e-4]}
    values = {
        "controller": controller | {"d": float(taps[0])},
        "detector.offset_mm": 0.1,
        "expect.latency_ns.max": "any",
    }
    assert twin.check(twin.load("betatron-fir", values), advise=False).missed == missed


def test_the_grain_of_a_few_particles_is_no_instability():
    bunch = {"beam.particles": 64, "beam.emittance_nm": 50, "beam.detuning_per_um": 0.01} | NO_RATE
    verdicts = [
        twin.check(twin.load("betatron-fir", bunch | {"controller.gain": gain}), advise=False).verdict
        for gain in (0.26, -0.01, 12)
    ]
    assert verdicts == ["GO", "NO-GO", "NO-GO"]


def test_a_ring_whose_feedback_is_cut_at_the_end_has_not_settled():
    cut = fault("link_loss", start_turn=4000) | {"episode.steps": 4096, "expect.dropped": "any"}
    result = twin.check(twin.load("bunches", cut), advise=False)
    assert result.missed == ["settled"]


def test_a_scattered_range_is_judged_across_it_wherever_the_draw_falls():
    narrow = twin.check(
        twin.load("betatron-fir", fault("scatter", key="beam.tune", value=[0.227, 0.229])), episodes=2
    )
    assert narrow.verdict == "GO" and "beam.tune between the points tried" in narrow.explain()
    wide = twin.load("betatron-fir", fault("scatter", key="controller.gain", value=[-0.05, 1.0]))
    results = [twin.check(wide.with_values({"seed": seed}), advise=False) for seed in range(4)]
    assert [each.verdict for each in results] == ["NO-GO"] * 4
    assert any("controller.gain = -0.05 fails" in each.explain() for each in results)


def test_junit_tells_hardware_only_from_go(cli, tmp_path):
    assert cli("check", "betatron", "--junit", tmp_path / "junit.xml")[0] == 0
    assert '<property name="verdict" value="HARDWARE ONLY"' in (tmp_path / "junit.xml").read_text()


def test_a_misspelt_margin_is_named():
    with pytest.raises(twin.InputError, match="Did you mean 'gain_db'"):
        twin.check(twin.load("betatron-fir", {"expect.margins.stable.gain_dB.least.at_least": 3}))


def test_a_go_that_gains_little_says_so(judged):
    slight = judged({"controller.gain": 0.002} | NO_RATE)
    gained = 1 - slight.summary["evidence"][BETTER]["ratio"]
    assert slight.verdict == "GO" and 0.01 < gained < 0.16  # the rate rises by 18 %
    assert f"only {gained:.0%} below the free beam's" in slight.summary["sentence"]
    assert judged({f"expect.evidence.{BETTER}.ratio.at_most": 0.5}, slight.scenario).verdict == "NO-GO"
    assert "gains little" not in judged({}).explain()


@pytest.mark.parametrize("episodes", [1, 2])
def test_evidence_that_fails_is_not_hidden_by_more_of_its_name(monkeypatch, episodes):
    class TwoPlanes(Criteria):
        def evidence(self, run, trial):
            yield Evidence(STABLE, run.setup.episode > 0, "In x.")
            yield from (Evidence(name, True, "In y.") for name in (STABLE, SETTLED, BETTER))

    monkeypatch.setattr(type(twin.load("betatron").beam), "criteria", TwoPlanes)
    summary = twin.check("betatron-fir", episodes=episodes, advise=False).summary
    assert summary["verdict"] == "NO-GO" and summary["evidence"][STABLE] == {"holds": False, "text": "In x."}


def test_the_range_of_any_fault_is_judged_across_it():
    drift = fault("tune_drift", start_turn=1500, turns=100, shift=[0, 0.06])
    values = {"seed": 5, "beam.damping_rate_per_turn": -2e-4} | NO_RATE | drift
    result = twin.check(twin.load("betatron-fir", values), advise=False)
    assert result.missed == ["across_scatter"] and "faults.f.shift = " in result.explain()
    at_the_end = values | {"faults.f.shift": 0.06, "episode.steps": 50_000}
    assert twin.run(twin.load("betatron-fir", at_the_end)).summary["beam_lost_turn"]
    narrow = twin.check(twin.load("betatron-fir", values | {"faults.f.shift": [0, 0.005]}), advise=False)
    assert narrow.verdict == "GO"


def test_a_scattered_range_is_undecided_where_a_check_of_its_end_is():
    assert twin.check(twin.load("betatron-finn", {"digitiser.latency_ns": 1560})).missed == [
        "measured_error_range"
    ]
    scattered = twin.load("betatron-finn", fault("scatter", key="digitiser.latency_ns", value=[1280, 1560]))
    assert twin.check(scattered, advise=False).missed == ["across_scatter"]


@pytest.mark.parametrize("shift", [-0.0226, -0.015, 0.012])
def test_the_poles_after_a_drift_are_those_of_the_drifted_run(shift):
    quiet = {"detector.noise_mv": 0, "beam.excitation_um": 0, "beam.septum_shift_mm": 0, "beam.kick_mm": 1}
    drift = fault("tune_drift", start_turn=10, turns=0, shift=shift)
    result = twin.check(twin.load("betatron-fir", quiet | drift | NO_RATE), advise=False)
    first, second = (result.run.series["position_mm"][start : start + 200].std() for start in (300, 600))
    rate = result.summary["evidence"]["stable"]["rate_per_turn"]
    assert rate == pytest.approx(math.log(first / second) / 300, abs=1e-4, rel=0.03)
    assert (result.verdict == "GO") == (shift != -0.0226)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"seed": 63, "controller.location": "cpu", "controller.phase_deg": 153.4}, "latency spike"),
        ({"seed": 28, "digitiser.latency_ns": 1606.2085}, "ns of slack"),
        (
            fault("stall", stage="select", start_turn=1000, duration_us=1.1, every_turns=20_000)
            | {"faults.loss": {"kind": "link_loss", "start_turn": 1010, "turns": 5}, "expect.dropped": "any"},
            "faults.f has",
        ),
    ],
    ids=[
        "between a CPU's shortest and longest delay",
        "little slack",
        "a stall whose delay lost samples took back",
    ],
)
def test_a_delay_that_slips_only_after_the_episode_is_judged(judged, values, cause):
    values = values | {"expect.latency_ns": "any", "expect.fifo_headroom": "any"} | NO_RATE
    values["beam.damping_rate_per_turn"] = -2e-4
    assert twin.run(twin.load("betatron-fir", values | {"episode.steps": 150_000})).summary["beam_lost_turn"]
    result = judged(values)
    assert "stable" in result.missed and cause in result.explain()


def test_a_long_loss_of_the_link_does_not_hide_the_delay_that_the_episode_ends_on(judged):
    stall = fault("stall", stage="select", start_turn=1688, duration_us=0.8, every_turns=20_000)
    loss = {"faults.loss": {"kind": "link_loss", "start_turn": 2044, "turns": 1000}, "expect.dropped": "any"}
    result = judged(SLOWLY_GROWING | stall | loss | {"expect.latency_ns": "any"})
    assert "stable" in result.missed and "faults.f has made the delay" in result.explain()
    assert twin.run(result.scenario.with_values({"episode.steps": 150_000})).summary["beam_lost_turn"]


def test_a_loop_that_is_stable_before_and_after_its_slip_is_go():
    scenario = SURVEY["disguised"](list(SURVEY["random_loops"](79, 2026))[-1])
    result = twin.check(scenario, advise=False)
    latency_ns = result.run.summary["latency_ns"]
    assert latency_ns["max"] > latency_ns["min"] + 300 and result.verdict == "GO"


def test_a_stall_that_comes_again_and_delays_no_action_is_go(judged):
    assert judged(fault("stall", stage="controller", duration_us=0.05, every_turns=500)).verdict == "GO"


def test_the_scope_names_the_ranges_and_the_verilog_that_were_not_tried():
    values = fault("stall", start_turn=100, duration_us=[1, 2]) | {"rtl.match_compiled": True}
    scope = twin.check(twin.load("betatron-fir", values), advise=False).summary["scope"]
    assert "faults.f.duration_us between the points tried" in scope and "--engine rtl" in scope
    assert "start_turn" not in scope
