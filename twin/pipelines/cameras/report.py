"""Report sections for the camera pipeline."""

from twin.pipelines.cameras import Cameras
from twin.results.fabric_report import accelerator_sections
from twin.results.page import Section, new_figure
from twin.results.running import Run


def sections(run: Run) -> list[Section]:
    cameras, fabric, summary = run.setup.table("pipeline", Cameras), run.setup.fabric, run.summary
    design = cameras.accelerator(fabric).design
    figure, axes = new_figure(height_in=1.6)
    axes.barh(0, summary["transfer_us"], label="camera links")
    axes.barh(0, summary["network_us"], left=summary["transfer_us"], label="network")
    axes.axvline(cameras.period_us, color="black", linestyle="--", label="deadline")
    axes.set(xlabel="time after the trigger (µs)", yticks=[])
    figure.legend(loc="outside right upper")
    text = "The images must arrive and pass the network before the next trigger."
    budget_us = cameras.budget_ns(design, fabric) / 1000
    return [
        Section("One period", text, [figure]),
        *accelerator_sections(design, summary, fabric.clock_mhz, budget_us, cameras.frames),
    ]
