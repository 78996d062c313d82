"""One module for each command, listed in `asr.cli.parser.COMMANDS`.

A module has a `SUMMARY` and `EXAMPLES` for the help, `add_arguments(parser)`, and `run(arguments)`, which returns an
exit status or None. Anything heavy is imported inside `run`, so that `--help` is instant.
"""
