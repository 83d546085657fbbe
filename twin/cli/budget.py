"""`twin budget`."""

from argparse import ArgumentParser, Namespace

from twin.cli.options import add_output, add_scenario, load_scenario, print_summary
from twin.formatting import to_json
from twin.output import claim_folder, write_text
from twin.progress import tell


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_output(parser)
    parser.add_argument(
        "--episodes", type=int, metavar="N", help="depths must be safe in all; default: up to 16"
    )


def execute(arguments: Namespace) -> int:
    from twin.studies.budgeting import budget, core_sentences, fifo_sentences

    scenario = load_scenario(arguments)
    if arguments.out:
        claim_folder(arguments.out)
    summary = budget(scenario, arguments.episodes)
    if arguments.out:
        from twin.results.page import render
        from twin.studies.reports.budget import budget_sections

        write_text(arguments.out / "summary.json", to_json(summary))
        page = render(f"Timing budget: {scenario.name}", budget_sections(summary), scenario.description)
        write_text(arguments.out / "report.html", page)
        tell(f"Report: {arguments.out / 'report.html'}")
    print_summary(summary, arguments.json)
    if summary["fifos"] and not arguments.json:
        print(
            "", *core_sentences(summary), *fifo_sentences(summary) or ["Every FIFO is deep enough."], sep="\n"
        )
    return 0
