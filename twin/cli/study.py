"""`twin study`."""

from argparse import ArgumentParser, Namespace

from twin.cli.options import add_set, print_table
from twin.cli.sweep import add_sweep_options, run_sweep
from twin.formatting import to_json
from twin.models.errors import InputError, suggest


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="without one, the studies are listed")
    add_set(parser)
    add_sweep_options(parser)


def execute(arguments: Namespace) -> int:
    from twin.scenario import load, parse_assignments
    from twin.studies.bundled import bundled_studies

    studies = bundled_studies()
    if arguments.name is None:
        questions = {name: study.question for name, study in studies.items()}
        if arguments.json:
            print(to_json(questions))
        else:
            print_table([], list(questions.items()))
        return 0
    if (study := studies.get(arguments.name.lower())) is None:
        raise InputError(f"There is no study '{arguments.name}'. {suggest(arguments.name, studies)}")
    overrides = parse_assignments(arguments.set)
    scenario = load(study.scenario, study.overrides | {"description": study.question}).with_values(overrides)
    vary = study.vary | {key: [value] for key, value in overrides.items() if key in study.vary}
    return run_sweep(
        arguments, scenario=scenario, vary=vary, job=study.job, seeds=study.seeds, metrics=study.metrics
    )
