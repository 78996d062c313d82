"""The parts of `make gpu-check`. They import only the standard library, since the kit may bring all the rest."""
