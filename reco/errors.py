"""Expected failures. Each message gives the value, the limit and the remedy."""


class RecoError(Exception):
    """Base of every failure that reco explains in words."""


class InputError(RecoError, ValueError):
    """The input, an option or a result folder is at fault. Exit status 2."""


class Replaced(InputError):
    """A result was replaced while it was being read. Opening it again gives the new one."""


class RunError(RecoError):
    """The input was fine but the run failed. Exit status 1."""
