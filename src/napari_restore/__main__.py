"""`python -m napari_restore` is equivalent to the `napari-restore` command."""

from .cli import main

main()
