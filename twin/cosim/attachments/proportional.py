"""kf_modulator as the controller: proportional or delayed feedback, or sinusoids."""

from twin.cosim import registers
from twin.cosim.firmware import RECORDS, BundledTop
from twin.models.hardware.slow_feedback import Feedback, Synthesiser

LEAST_DELAY_BITS = 10  # so that most scenarios share one build


def attach(firmware: BundledTop) -> None:
    """Only the core's ports are used, so a user's module can replace it."""
    rig, bench, samples = firmware.rig, firmware.rig.bench, firmware.samples
    core = rig.loop.controller.state
    assert isinstance(core, Feedback | Synthesiser)
    delay_actions = len(core.history) if isinstance(core, Feedback) else 0
    statuses = {"controller_saturations": _addresses()["saturations"]} if isinstance(core, Feedback) else {}
    result = registers.play_processor(bench, "core_", register_writes(core), reads=list(statuses.values()))
    rig.status_points[result] = list(statuses)
    rig.outcomes.append(lambda: {name: rig.statuses[name] for name in statuses})
    bench.place(
        "kf_modulator",
        "modulator",
        {"DELAY_BITS": max(LEAST_DELAY_BITS, (delay_actions - 1).bit_length())},
        aclk="aclk",
        aresetn="aresetn",
        **samples.as_ports("s_axis_"),
        **RECORDS.as_ports("m_axis_"),
        **registers.slave_ports("core_"),
    )
    bench.add(
        "logic [31:0] samples_seen = 0;",
        f"wire sample_yields = samples_seen + 1 == inbox[{rig.constant(core.samples_per_action)}];",
        f"always @(posedge aclk) if (running && {samples.moves}) samples_seen <= sample_yields ? 0 : samples_seen + 1;",
    )
    fate = "sample_yields ? `KF_ENTERS : `KF_ABSORBED"
    bench.tap(rig.entry("controller", samples.port), "aclk", samples.moves, samples.data, 32, fate=fate)
    firmware.answering_port = "kf_modulator.m_axis"


def register_writes(core: Feedback | Synthesiser) -> registers.Writes:
    """The settings with which kf_modulator does what this model does."""
    values = {"samples_per_action": core.samples_per_action}
    if isinstance(core, Feedback):
        values |= {
            "poles": core.poles,
            "low_pass": core.low_pass,
            "high_pass": core.high_pass,
            "delay_actions": len(core.history),
            "gain_q12": core.gain,
            "slew": core.slew,
        }
    else:
        values["synthesise"] = 1
        for channel, name in enumerate(("amplitude", "phase")):
            values[f"{name}_increment"] = int(core.increments[channel])
            values[f"{name}_peak"] = int(core.amplitudes[channel])
    return [(_addresses()[name], value) for name, value in values.items()]


def _addresses() -> dict[str, int]:
    return registers.addresses("kf_modulator.v")
