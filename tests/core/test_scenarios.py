"""Scenario files as people write them, and what they are told when one is wrong."""

import io
import json
import pickle
import subprocess
import sys
import tomllib

import pytest

import twin
from twin.formatting import flatten
from twin.scenario import files
from twin.scenarios import BUNDLED_FOLDER, bundled_names


def write(path, text, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, **options)
    return path


@pytest.mark.parametrize("path", sorted(BUNDLED_FOLDER.rglob("*.toml")), ids=lambda path: path.stem)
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


def test_a_copy_keeps_its_changes_through_overrides_and_in_a_worker():
    fir = twin.load("betatron-fir").controller.model_copy(update={"gain": 0.5})
    copy = twin.load("betatron").model_copy(update={"seed": 7}).model_copy(update={"controller": fir})
    for later in (copy.with_values({"beam.tune": 0.3}), pickle.loads(pickle.dumps(copy))):
        assert (later.seed, later.controller) == (7, fir)
        origins = later.origins()
        assert origins["controller.gain"].startswith("given") and origins["beam.kick_turn"].startswith(
            "published"
        )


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
    assert scenario.description == ""
    origins = scenario.origins()
    assert (origins["beam.tune"], origins["beam.kick_mm"]) == ("given: ring.toml", "given: --set")
    assert origins["digitiser.latency_ns"].startswith("fitted")


def test_a_file_may_extend_the_bundled_scenario_of_its_own_name(tmp_path, monkeypatch):
    assert twin.load(write(tmp_path / "betatron.toml", 'extends = "betatron"\nseed = 9')).seed == 9
    monkeypatch.chdir(tmp_path)
    assert (twin.load("./betatron").seed, twin.load("betatron").seed) == (9, 0)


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
    expected = twin.load("betatron", {"beam.damping_rate_per_turn": 1e-4, "description": ""}).values()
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
        ("beam.tune=true", ["beam.tune = true", "a number"]),
        ("beam.aperture_mm=1e300", ["beam.aperture_mm = 1e+300", "2^63"]),
        ("description=2027", ["description = 2027", "in quotes"]),
        ("pipeline.kind=baler", ["[beam] and a [pipeline]"]),
        ("controller.weights=~draft/p.onnx", ["~draft/p.onnx", "Check the path"]),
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
        ("seed =\xa01".encode(), r"in 'seed =\xa01'"),
        (b'plugins = "leaves.py"', "SystemExit"),
        (b"a" + b".a" * 2000 + b" = 1", "nested more than 16 deep"),
        (b"".join(b"key%d = 1\n" % number for number in range(4097)), "more than 4096 keys"),
        (b"#" * (2**22 + 1), "4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(content, part, cli, tmp_path):
    (tmp_path / "mine.toml").write_bytes(content)
    write(tmp_path / "other.toml", 'extends = "mine.toml"')
    write(tmp_path / "leaves.py", "raise SystemExit(0)")
    status, _, errors = cli("show", tmp_path / "mine.toml")
    assert status == 2 and part in errors


def test_files_that_each_extend_the_next_twice_are_refused_not_read_a_billion_times(tmp_path):
    for number in range(30):
        write(tmp_path / f"{number}.toml", f'extends = ["{number + 1}", "{number + 1}"]')
    write(tmp_path / "30.toml", "seed = 1")
    with pytest.raises(twin.InputError, match="more than 64 files"):
        twin.load(tmp_path / "0.toml")


def test_exponents_are_numbers_and_a_leading_zero_is_not_octal(tmp_path, cli):
    text = 'extends = "betatron"\nbeam.damping_rate_per_turn = 1e-4\nbeam.lifetime_s = 499.754e6\ndescription = "off"'
    assignments = [
        "beam.damping_rate_per_turn=1e-4",
        "beam.lifetime_s=499.754e6",
        "description=off",
        "seed=010",
    ]
    from_file = twin.load(write(tmp_path / "mine.toml", text)).values()
    from_words = json.loads(cli("show", "betatron", "--json", *(f"--set={each}" for each in assignments))[1])
    for values in (from_file, from_words):
        assert (values["beam"]["damping_rate_per_turn"], values["beam"]["lifetime_s"]) == (
            0.0001,
            499_754_000,
        )
        assert values["description"] == "off"
    assert from_words["seed"] == 10


def test_list_needs_no_numerical_library():
    code = (
        "import sys, twin.cli; twin.cli.main(['list']); assert not {'numpy', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_list_and_show(cli):
    assert {"betatron", "betatron-fir"} <= json.loads(cli("list", "--json")[1]).keys()
    line = next(line for line in cli("show", "betatron")[1].splitlines() if line.startswith("beam.tune "))
    assert "0.228" in line and "published" in line
    assert json.loads(cli("show", "betatron", "--json", "--set", "seed=3")[1])["seed"] == 3


NOTCH = """
from twin.extending import Insert, register

@register("blocks", "notch")
class Notch(Insert):
    Q: float = 1

    def build(self, setup):
        return []
"""


def test_a_plugins_key_may_have_capitals(tmp_path):
    (tmp_path / "notch.py").write_text(NOTCH)
    text = (
        'extends = "betatron"\nplugins = ["notch.py"]\n[blocks.hum]\nkind = "notch"\nafter = "scale"\nQ = 30'
    )
    (tmp_path / "mine.toml").write_text(text + '\n[origins]\nblocks.hum.Q = "fitted: to the hum"')
    scenario = twin.load(tmp_path / "mine.toml")
    (tmp_path / "complete.toml").write_text(scenario.to_toml())
    for each in (scenario, twin.load(tmp_path / "complete.toml")):
        assert (each.blocks["hum"].Q, each.origins()["blocks.hum.Q"]) == (30, "fitted: to the hum")
    for key in ("blocks.hum.Q", "blocks.hum.q"):
        changed = scenario.with_values({key: 5})
        assert changed.blocks["hum"].Q == 5 and changed.origins()["blocks.hum.Q"].startswith("given")
    assert list(twin.sweep(scenario, {"blocks.hum.Q": [1, 2]}).table["blocks.hum.Q"]) == [1, 2]


def test_a_complete_file_is_utf_8_in_any_locale(monkeypatch):
    from twin.cli import main

    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["show", "betatron", "--toml", "--set", "description=Noël"]) == 0
    assert tomllib.loads(output.buffer.getvalue().decode())["description"] == "Noël"
