"""When an attenuation counts. A controller can lower it by wrecking the beam, or by exploiting the grid."""

from typing import Any

LEAST_JUDGED_S = 0.25
MOST_POWER_CHANGE = 0.15
MOST_NOISE_SHARE = 0.5

_REASONS = {
    "too short": f"Less than {LEAST_JUDGED_S} s of beam were judged. Raise episode.steps, or train for longer.",
    "too coarse": "At 'realtime' resolution controllers can rank wrongly. Set beam.resolution to 'standard'.",
    "no bursts": "The free beam has no low-bursting to calm. Raise beam.current_ma.",
    "only noise": "The free beam's slow signal is mostly the detector's noise. Check the detector's band.",
    "RF tripped": "The RF tripped. Lower the gain or the slew limit.",
    "beam lost": "The bunch left the grid. Lower the gain.",
    "power moved": f"The mean power moved by over {MOST_POWER_CHANGE:.0%}.",
    "ringing": "The line near twice the synchrotron frequency is stronger than the free beam's low-bursting.",
}


def decided(measured: dict[str, Any], outcome: dict[str, Any]) -> dict[str, Any]:
    """The measured figures, with `valid` and the reasons for which the test `failed`."""
    power, resonance, noise = (
        measured[key] for key in ("mean_power_ratio", "resonance_ratio", "noise_share")
    )
    bursts = measured["free_low_bursting_hz"] is not None
    seen = noise is not None and noise <= MOST_NOISE_SHARE
    failing = {
        "too short": measured["judged_s"] < LEAST_JUDGED_S,
        "too coarse": outcome["resolution"] == "realtime",
        "no bursts": not bursts,
        "only noise": bursts and not seen,
        "RF tripped": outcome["rf_trips_in_all"] > 0,
        "beam lost": outcome["beam_lost_turn"] is not None,
        "power moved": bursts and abs(power - 1) > MOST_POWER_CHANGE,
        "ringing": bursts and seen and (resonance is None or resonance >= 1),
    }
    failed = ", ".join(reason for reason, holds in failing.items() if holds)
    return measured | {"valid": not failed, "failed": failed}


def explained(test: dict[str, Any]) -> list[str]:
    """Sentences that say why a test failed."""
    return [_REASONS[reason] for reason in test["failed"].split(", ") if reason]
