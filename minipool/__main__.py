"""`python -m minipool` is the `minipool` command."""

from minipool.cli.main import main

main()
