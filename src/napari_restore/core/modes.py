"""The restoration modes, from which the functions, widgets and commands derive."""

from enum import StrEnum


class Mode(StrEnum):
    """How the frames of an input relate to each other. The value is the name of the subcommand.

    Attributes
    ----------
    reduced_axis : str
        The label of the input axis that the result lacks, or "" if the result has the input's shape.
    """

    reduced_axis: str

    IMAGE = "image", ""
    REPEATS = "repeats", "R"

    def __new__(cls, value: str, reduced_axis: str = "") -> Mode:
        member = str.__new__(cls, value)
        member._value_, member.reduced_axis = value, reduced_axis
        return member

    @property
    def display_name(self) -> str:
        """The title of the mode's dock widget."""
        return f"Restore {self}"

    @property
    def function_name(self) -> str:
        """The name of the mode's public function."""
        return f"restore_{self}"
