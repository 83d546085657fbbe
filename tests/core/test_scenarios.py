"""Scenario files as people write them, and what they are told when one is wrong."""

import json
import pickle

import pytest

import twin
from twin.output import flatten
from twin.scenario import bundled_names, files


def write(path, text, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, **options)
    return path


@pytest.mark.parametrize("path", sorted(files.bundled_folder().rglob("*.toml")), ids=lambda path: path.stem)
def test_every_preset_value_has_an_origin(path):
    values, origins = files.read(path)
    needless = ("description", "seed", "format", "expect.")
    keys = [key for key in flatten(values) if not key.startswith(needless) and not key.endswith(".kind")]
    assert [key for key in keys if origins[key].startswith("given")] == []
    assert set(origins) <= set(flatten(values))


@pytest.mark.parametrize("name", bundled_names())
def test_a_resolved_scenario_loads_as_itself(name, tmp_path):
    scenario = twin.load(name)
    again = twin.load(write(tmp_path / "copy.toml", scenario.to_toml(), encoding="utf-8"))
    assert again.values() == scenario.values() and again.origins() == scenario.origins()


def test_a_scenario_travels_to_a_worker_process():
    scenario = twin.load("betatron", {"beam.tune": 0.3})
    assert pickle.loads(pickle.dumps(scenario)) == scenario


def test_extends_follows_files_relative_to_each_other_and_names_the_origin(tmp_path):
    write(
        tmp_path / "base" / "ring.toml",
        'extends = "betatron"\n[beam]\ntune = 0.31\n[controller]\nweights = "p.onnx"',
    )
    scenario = twin.load(
        write(tmp_path / "mine.toml", 'extends = "base/ring.toml"\nseed = 4'), {"beam.kick_mm": 1}
    )
    assert (scenario.beam.tune, scenario.seed, scenario.beam.kick_mm, scenario.beam.aperture_mm) == (
        0.31,
        4,
        1,
        15,
    )
    assert scenario.controller.weights == str(tmp_path / "base" / "p.onnx")
    origins = scenario.origins()
    assert (origins["beam.tune"], origins["beam.kick_mm"]) == ("given: ring.toml", "given: --set")
    assert origins["digitiser.latency_ns"].startswith("fitted")


def test_a_file_may_extend_the_bundled_scenario_of_its_own_name(tmp_path):
    assert twin.load(write(tmp_path / "betatron.toml", 'extends = "betatron"\nseed = 9')).seed == 9


def test_another_kind_replaces_the_table_and_the_same_kind_adds_to_it():
    assert twin.load("betatron-fir", {"controller.kind": "mlp"}).controller.gain == 1
    assert twin.load("betatron-fir", {"controller.gain": 3, "controller.kind": "mlp"}).controller.gain == 3
    assert twin.load("betatron-fir", {"controller.kind": "fir"}).controller.length == 9


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            'extends = "betatron"\n[beam]\ndamping_rate_per_turn = 1e-4\n[machine]\nrf_frequency_mhz = 499.754e0',
            {},
        ),
        (
            'extends = "betatron"\n\n\nbeam.damping_rate_per_turn = 0.0001 # é\n',
            {"encoding": "utf-8-sig", "newline": "\r\n"},
        ),
        ('Extends = "Betatron"\n[BEAM]\nKind = "Betatron"\nDamping_Rate_Per_Turn = "1e-4"', {}),
    ],
    ids=["exponents", "from Windows", "letter case"],
)
def test_files_as_people_save_them(text, options, tmp_path):
    expected = twin.load("betatron", {"beam.damping_rate_per_turn": 1e-4}).values()
    assert twin.load(write(tmp_path / "mine.toml", text, **options)).values() == expected


@pytest.mark.parametrize(
    ("assignment", "parts"),
    [
        ("beam.tunes=0.3", ["beam.tunes = 0.3", "Did you mean 'beam.tune'?"]),
        ("link.fibre_length_m=85", ["link.fibre_length_m = 85", "'link.fiber_length_m'"]),
        ("tune=0.3", ["tune = 0.3", "'beam.tune'"]),
        ("lnk.bunches=3", ["lnk.bunches = 3", "'link.bunches'"]),
        ("gate.fifo_depth=-4", ["gate.fifo_depth = -4", "greater than or equal to 2"]),
        ("link.fifo_depth=12", ["link.fifo_depth = 12", "power of two, such as 16"]),
        ("beam.tune=nan", ["beam.tune = nan", "finite"]),
        ("beam.tune=0,228", ["beam.tune = '0,228'", "point for decimals"]),
        ("controller.kind=mpl", ["controller.kind = 'mpl'", "Did you mean 'mlp'?"]),
        ("controller=fir", ["controller = 'fir'", "controller.kind"]),
        ("controller.hidden=[4096,4096]", ["controller.hidden = [4096, 4096]", "bytes"]),
        ("controller.weights=absent.onnx", ["controller.weights", "absent.onnx", "Check the path"]),
        ("episode.steps=1e12", ["episode.steps = 1000000000000", "less than or equal"]),
        ("link.bunches=185", ["link.bunches = 185", "184"]),
        ("select.bunch=184", ["select.bunch = 184", "0 to 183"]),
        ("machine.harmonic_number=45", ["actuator.most_clock_mhz = 50", "188.8 MHz"]),
        ("format=2", ["format = 2", "Upgrade"]),
        ("seed", ["--set seed", "KEY=VALUE"]),
    ],
)
def test_bad_values_give_the_key_the_value_and_the_remedy(assignment, parts, cli):
    status, output, errors = cli("run", "betatron", "--set", assignment)
    assert (status, output) == (2, "")
    assert [part for part in parts if part not in errors] == [], errors


def test_a_nan_weight_is_refused(cli, tmp_path):
    import onnx

    from twin.models.part import Setup
    from twin.networks import write_onnx

    scenario = twin.load("betatron")
    network = scenario.controller.untrained_network(Setup(scenario))
    network.layers[0].weights[3, 2] = float("nan")
    write_onnx(network, tmp_path / "policy.onnx")
    onnx.checker.check_model(tmp_path / "policy.onnx")
    status, _, errors = cli("run", "betatron", "--set", f"controller.weights={tmp_path / 'policy.onnx'}")
    assert status == 2 and "controller.weights" in errors and "nan" in errors.lower()
    status, _, errors = cli("run", "betatron-fir", "--set", "controller.coefficients=[1,nan]")
    assert status == 2 and "controller.coefficients[1] = nan" in errors


@pytest.mark.parametrize(
    ("content", "part"),
    [
        (b'extends = "mine.toml"', "neither a file nor"),
        (b'extends = "other.toml"', "mine.toml -> other.toml -> mine.toml"),
        (b'extends = "betatorn"', "Did you mean 'betatron'?"),
        (b"[beam]\ntune = 0,3", "line 2"),
        ('extends = "betatron"'.encode("utf-16"), "Save the file as UTF-8"),
        (b"[beam]\nkind = 'betatron'", "machine is missing"),
        (b'extends = "betatron"\n[origins]\nseed = "guessed"', "origins.seed"),
    ],
)
def test_bad_files(content, part, cli, tmp_path):
    (tmp_path / "mine.toml").write_bytes(content)
    write(tmp_path / "other.toml", 'extends = "mine.toml"')
    status, _, errors = cli("show", tmp_path / "mine.toml")
    assert status == 2 and part in errors


def test_list_and_show(cli):
    assert {"betatron", "betatron-fir"} <= json.loads(cli("list", "--json")[1]).keys()
    line = next(line for line in cli("show", "betatron")[1].splitlines() if line.startswith("beam.tune "))
    assert "0.228" in line and "published" in line
    assert json.loads(cli("show", "betatron", "--json", "--set", "seed=3")[1])["seed"] == 3
